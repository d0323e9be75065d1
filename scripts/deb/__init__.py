"""Builds the Debian package: `make deb`. The files that it ships as they are lie in packaging/."""
