"""A model's tokens to text, reasoning and tool calls, as they stream."""
