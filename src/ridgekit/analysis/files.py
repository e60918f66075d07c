"""Writing a file whole or not at all, and never over an input."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def require_writable(file: Path, inputs: Iterable[Path]) -> None:
    if not file.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {file}: there is no folder {file.parent}.")
    if file.is_dir():
        raise IsADirectoryError(f"Cannot write {file}: it is a folder.")
    if file.exists() and any(other.exists() and file.samefile(other) for other in inputs):
        raise ValueError(f"{file} is an input, and will not be overwritten. Choose another name.")


@contextmanager
def writing(file: Path, inputs: Iterable[Path] = ()) -> Iterator[BinaryIO]:
    """Write beside `file`, and put the result in its place only once it is complete."""
    require_writable(file, inputs)
    if file.exists() and not file.is_file():
        # A device or a pipe is written to, not replaced.
        with file.open("wb") as stream:
            yield stream
        return
    file = file.resolve()
    draft = file.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as stream:
            if file.exists():
                shutil.copymode(file, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
