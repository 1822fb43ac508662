"""Saves any Python object, as a cloudpickle inside an lz4 frame."""

import os
from typing import Any

import lz4.frame

from coaxlike._io.atomic import atomic_write
from coaxlike._io.pickling import pickled, unpickled

_LZ4_MAGIC = b"\x04\x22\x4d\x18"
_PICKLE_MAGIC = b"\x80"


def dump(obj: object, filepath: str | os.PathLike[str]) -> None:
    """Save an object to a file, which :func:`load` reads.

    Functions, lambdas too, are saved with it. Objects that share a part still share it after
    loading only if they are saved together, in one tuple or dict.

    The file is replaced in one step, so a failed or interrupted call leaves the old one whole.

    Args:
        obj: Anything that cloudpickle can save.
        filepath: Where to write. Missing folders are created.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "run", "state.pkl.lz4")
    ...     dump({"step": 7}, path)
    ...     load(path)
    {'step': 7}
    """
    data = dumps(obj)
    with atomic_write(filepath) as file:
        file.write(data)


def dumps(obj: object) -> bytes:
    """The bytes that :func:`dump` would write, which :func:`loads` reads.

    >>> loads(dumps(lambda x: 2 * x))(21)
    42
    """
    return lz4.frame.compress(pickled(obj), content_checksum=True)


def load(filepath: str | os.PathLike[str]) -> Any:
    """Read the object that :func:`dump` saved in a file. There is an example under that name.

    Warning:
        Loading runs code from the file, so load only files that you trust. Functions are stored
        as bytecode, so load with the same minor version of Python that saved them.

    Raises:
        ValueError: If the file is empty, cut off, damaged or of another format.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     dump({"step": 3}, f"{folder}/run.pkl.lz4")
    ...     load(f"{folder}/run.pkl.lz4")
    {'step': 3}
    """
    with open(filepath, "rb") as file:
        return _decode(file.read(), f"the file {os.fspath(filepath)!r}")


def loads(s: bytes) -> Any:
    """Read the object that :func:`dumps` turned into bytes. The warning at :func:`load` applies.

    Raises:
        ValueError: If the bytes are empty, cut off, damaged or of another format.

    >>> loads(dumps([1, "a"]))
    [1, 'a']
    """
    if not isinstance(s, bytes | bytearray | memoryview):
        raise TypeError(f"expected the bytes that dumps gave, got {type(s).__name__}")
    return _decode(bytes(s), "the input")


def _decode(data: bytes, source: str) -> Any:
    problem = f"expected an object saved by dump or dumps, but {source}"
    if not data:
        raise ValueError(f"{problem} is empty")
    if not _LZ4_MAGIC.startswith(data[:4]):
        raise ValueError(f"{problem} has another format: it starts with {data[:8]!r}")
    try:
        stream = lz4.frame.decompress(data)
    except RuntimeError as error:
        raise ValueError(f"{problem} is cut off or damaged ({error})") from error
    if not stream.startswith(_PICKLE_MAGIC):
        raise ValueError(f"{problem} has another format: it is lz4 data that holds no pickle")
    return unpickled(stream)
