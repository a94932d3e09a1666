"""One reader a format. Each describes a source as a catalog of variables."""
