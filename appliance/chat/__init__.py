"""Messages to a prompt, and tokens to events."""
