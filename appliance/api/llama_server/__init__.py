"""The routes that llama-server has beside OpenAI's."""
