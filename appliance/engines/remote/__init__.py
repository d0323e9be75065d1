"""Models that live on another server, reached through OpenAI's API."""
