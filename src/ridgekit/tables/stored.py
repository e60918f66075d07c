"""A file's bytes, through any compression."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, BinaryIO

# fsspec's name for each.
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".zip": "zip"}
# Anything may expand to this size, and past it, to this many times its own.
FREE_BYTES, MOST_EXPANSION = 2**28, 200
# Looking for a line's end copies the buffer, and long reads pass it by.
BUFFER = 2**13
_DAMAGED = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


@dataclass(frozen=True)
class Stored:
    """A file as the user named it, where it is, and in a zip archive, which member it is."""

    path: Path
    location: Path
    member: str | None = None

    @classmethod
    def of(cls, path: Path) -> Stored:
        if path.suffix.lower() != ".zip":
            return cls(path, path.absolute())
        with _unpacking(path):
            names = [name for name in members(path) if not name.endswith("/")]
        if len(names := [name for name in names if not is_hidden(PurePath(name))]) != 1:
            raise ValueError(
                f"{path} holds {len(names)} files {names[:5]}, and an archive must hold one table. "
                "Unpack it, and name the ones to read."
            )
        return cls(path, path.absolute(), names[0])

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(self.path.suffix.lower())

    @property
    def suffix(self) -> str:
        """That of the content."""
        name = self.member or (self.path.stem if self.compression else self.path.name)
        # pandas's manual names a Parquet file after the codec inside it.
        return ".parquet" if name.endswith(".parquet.gzip") else PurePath(name).suffix.lower()

    def whole(self) -> Any:
        """Return the content for a library that reads it all: its path, or else its bytes."""
        if not self.compression:
            return self.location
        with self.open() as (content, _):
            return io.BytesIO(content.read())

    @contextmanager
    def open(self) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        """Give the content, and the file itself, whose position shows the progress."""
        with self.location.open("rb", BUFFER) as file:
            if not self.compression:
                yield file, file
                return
            from fsspec.compression import compr

            chosen = {"filename": self.member} if self.member else {}
            with _unpacking(self.path):
                content = compr[self.compression](file, mode="rb", **chosen)
            with content:
                yield io.BufferedReader(_Limited(content, file, self.path), BUFFER), file


def is_hidden(path: PurePath) -> bool:
    """Tell whether a file is one that systems put beside the data, such as _SUCCESS."""
    return any(p.startswith((".", "_")) and "=" not in p for p in path.parts)


def members(path: Path, content: Any = None) -> list[str]:
    """List a zip archive, unless it would expand too far."""
    with zipfile.ZipFile(content or path) as archive:
        found = archive.infolist()
        size, packed = sum(f.file_size for f in found), sum(f.compress_size for f in found)
        _refuse_expansion(path, size, packed)
        return archive.namelist()


def _refuse_expansion(path: Path, size: int, packed: int) -> None:
    if size > max(FREE_BYTES, MOST_EXPANSION * packed):
        raise ValueError(
            f"{path} expands past the limit of {MOST_EXPANSION} times its size, or "
            f"{FREE_BYTES >> 20} MB if that is more. If it is a real table, unpack it first."
        )


@contextmanager
def _unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGED, zstd.ZstdError) as error:
        raise ValueError(f"{path} cannot be unpacked: {error}") from None


class _Limited(io.RawIOBase):
    def __init__(self, content: Any, file: BinaryIO, path: Path) -> None:
        self._content, self._file, self._path, self._size = content, file, path, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _unpacking(self._path):
            self._size += (count := self._content.readinto(buffer))
        _refuse_expansion(self._path, self._size, self._file.tell())
        return int(count)
