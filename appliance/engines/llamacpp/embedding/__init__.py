"""Models that read a text and write none: embedders and rerankers."""
