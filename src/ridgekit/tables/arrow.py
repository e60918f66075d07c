"""Between Arrow and NumPy, without the pandas that Arrow's own conversions import."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ridgekit.backend.arrays import Array


def floats(array: Any) -> Array:
    """Return an Arrow array as float64, with NaN for null."""
    array = array.cast(pa.float64(), safe=False)
    if not len(array):
        return np.zeros(0)
    validity, data = array.buffers()
    values = np.frombuffer(data, np.float64, len(array), 8 * array.offset)
    if not array.null_count:
        return values
    bits = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")
    return np.where(bits[array.offset : array.offset + len(array)], values, np.nan)


def strings(words: tuple[str, ...]) -> Any:
    """Return an Arrow array of `words`."""
    encoded = [word.encode() for word in words]
    offsets = np.cumsum([0, *map(len, encoded)]).astype(np.int32)
    return pa.StringArray.from_buffers(
        len(words), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    )


def integers(values: Array) -> Any:
    data = pa.py_buffer(np.ascontiguousarray(values, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(values), [None, data])


def holds_byte(text: Any, character: str) -> bool:
    """Tell quickly whether the storage of a string array, sliced or not, holds an ASCII byte."""
    return bool((np.frombuffer(text.buffers()[2] or b"", np.uint8) == ord(character)).any())


def matching(words: Any, pattern: str) -> tuple[Array, Any]:
    """Return the places of the words that match, and those words."""
    matches = pc.match_substring_regex(words, pattern)
    return np.flatnonzero(floats(matches) == 1), words.filter(matches)
