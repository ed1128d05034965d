"""Numpy arrays stored in one column, for figures that change for everyone at once."""

import io
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Numpy reads an array's header with `ast`, which in Python 3.11 can fail if two threads are in it.
_PARSING = threading.Lock()


def to_blob(**arrays: Any) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def from_blob(blob: bytes | memoryview) -> dict[str, NDArray[Any]]:
    with _PARSING, np.load(io.BytesIO(blob), allow_pickle=False) as arrays:
        return dict(arrays)
