"""The household benchmark: Rockling beside its peers, over the OpenAI streaming API."""
