"""Users' files as text."""

import json


def decode(content: bytes, errors: str = "strict") -> str:
    """UTF-8, -16 or -32. JSON's detection fits any text that starts with ASCII or a mark."""
    return content.decode(json.detect_encoding(content), errors)
