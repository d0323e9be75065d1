"""Runs the code in its first argument, which may reach nothing else. Runs in an app's Python."""

import sys


def keep_to_loopback(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        address = arguments[1]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        address = arguments
    else:
        return
    if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1", "localhost"):
        complaint = f"{event} for {address[0]} would leave loopback"
        print(complaint, file=sys.stderr, flush=True)  # The app may swallow the error.
        raise PermissionError(complaint)


sys.addaudithook(keep_to_loopback)
exec(sys.argv.pop(1))
