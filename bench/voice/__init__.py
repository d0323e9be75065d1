"""The voice benchmark: Rockling beside wyoming-faster-whisper and wyoming-piper."""
