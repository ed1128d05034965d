"""Numpy arrays stored in one column, for figures that change for everyone at once."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray


def to_blob(**arrays: Any) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def from_blob(blob: bytes | memoryview) -> dict[str, NDArray[Any]]:
    with np.load(io.BytesIO(blob), allow_pickle=False) as arrays:
        return dict(arrays)
