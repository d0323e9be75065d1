"""Messages to a prompt and a grammar, in a child process. `client` is the daemon's side."""
