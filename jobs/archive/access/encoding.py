"""Character encoding detection."""


def decode_text(data: bytes) -> str:
    """Decode `data` by its byte-order mark, else as UTF-8, else as Windows-1252, which Excel writes."""
    from bs4 import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
