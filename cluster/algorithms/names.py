"""The one rule for what users may call things."""

import unicodedata
from typing import Final

MAX_NAME: Final = 150


def name_fault(name: str) -> str | None:
    """Return what is wrong with a name, as the end of a sentence, or None if it is valid."""
    if not name.strip():
        return "is empty"
    if len(name) > MAX_NAME:
        return f"is longer than {MAX_NAME} characters"
    if not name.isprintable() and any(unicodedata.category(char) in ("Cc", "Cs") for char in name):
        return "holds a control character"
    return None
