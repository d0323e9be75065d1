"""The library: names, file formats, sources, downloads and conversion."""
