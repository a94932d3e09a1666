"""Bytes to text."""


def decode(content: bytes) -> str:
    """Return the text of a file saved as Unicode or by Windows."""
    from bs4 import UnicodeDammit  # slow to import, and grids have no text

    # Statistical detectors take the "°W" of a short file for one Chinese character.
    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
