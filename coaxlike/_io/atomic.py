"""Replaces a file in one step."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(filepath: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary file that takes the place of ``filepath`` when the block ends without error.

    Missing folders are created. After an error the old file is whole and the new one is gone.
    """
    path = Path(os.path.realpath(filepath))  # write through a symbolic link, as open() does
    if path.exists() and not path.is_file():
        raise ValueError(f"expected the path of a regular file, got {os.fspath(filepath)!r}")
    path.parent.mkdir(parents=True, exist_ok=True)
    # In the same folder, since a rename is atomic only within one file system.
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(OSError):  # there may be no old file, or no modes on this file system
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    # This makes the rename survive a power cut. Windows and some network file systems refuse it.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
