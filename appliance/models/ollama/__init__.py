"""Models as Ollama describes them: Modelfiles, manifests and blobs."""
