"""A folder of checkpoints, numbered by step."""

import math
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from coaxlike.checkpoint.container import BadFileError, FilePath, Opened, open_arrays
from coaxlike.checkpoint.parts import Parts
from coaxlike.checkpoint.restoring import restore
from coaxlike.checkpoint.trees import refuse_trace, save
from coaxlike.ops.arguments import as_count
from coaxlike.typing import PyTree

T = TypeVar("T")

_CHECKPOINT = re.compile(r"step_([0-9]+)\.safetensors")
_DRAFT = "." + "[0-9a-f]" * 32 + ".tmp"  # as atomic_write names them


def save_numbered(folder: FilePath, agent: PyTree, step: int, *, keep: int = 3) -> Path:
    """Save as ``step_0000001000.safetensors`` or the like, and then delete older checkpoints.

    Args:
        folder: A folder for this one run. It is made if need be.
        agent: As for :func:`save`.
        step: The number of steps taken.
        keep: How many whole checkpoints to keep, up to and including this one.

    Returns:
        The path of the new file.

    >>> import os, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for step in 10, 20, 30:
    ...         path = save_numbered(folder, {"x": 1.0}, step, keep=2)
    ...     sorted(os.listdir(folder))
    ['step_0000000020.safetensors', 'step_0000000030.safetensors']
    """
    step, keep = as_count(step, "step", least=0), as_count(keep, "keep")
    save(path := path_for(folder, step), agent)
    prune(folder, step, keep)
    return path


def path_for(folder: FilePath, step: int) -> Path:
    return Path(folder, f"step_{step:010d}.safetensors")


def prune(folder: FilePath, step: int, keep: int) -> None:
    """Delete what is older than the ``keep`` newest whole checkpoints up to a step."""
    older = [other for number, other in _newest_first(folder) if number < step]
    # What a killed process left. A newer draft could be that of another process of this run.
    for draft in Path(folder).glob(_DRAFT) if older else ():
        with suppress(FileNotFoundError):
            if draft.stat().st_mtime < older[0].stat().st_mtime:
                draft.unlink()
    kept = 1
    for other in older if len(older) >= keep else ():
        if kept < keep:
            kept += _is_whole(other)
        else:
            other.unlink(missing_ok=True)


def _is_whole(path: Path) -> bool:
    try:
        with open_arrays(path):
            return True
    except (OSError, ValueError):
        return False


def load_latest(folder: FilePath, like: T, *, new_episodes: bool = False) -> tuple[T, int] | None:
    """Load the newest whole checkpoint that :func:`save_numbered` wrote, as :func:`load` does.

    A damaged one is passed over with a warning.

    Returns:
        The restored object and its step, or ``None`` if the folder is missing or has no checkpoint.

    Raises:
        ValueError: If every checkpoint is damaged, or the newest whole one does not fit ``like``
            or is of a newer format.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = save_numbered(folder, {"x": 1.0}, step=10)
    ...     load_latest(folder, like={"x": 0.0})
    ({'x': 1.0}, 10)
    """
    refuse_trace()
    with open_latest(folder) as found:
        if found is None:
            return None
        step, path, file = found
        return restore(path, file, Parts(like), in_place=False, new_episodes=new_episodes), step


@contextmanager
def open_latest(
    folder: FilePath, most: float = math.inf
) -> Iterator[tuple[int, Path, Opened] | None]:
    """The newest whole checkpoint up to a step, if there is any checkpoint."""
    faults: list[str] = []
    with ExitStack() as stack:
        for step, path in _newest_first(folder):
            if step > most:
                continue
            try:
                file = stack.enter_context(open_arrays(path))
            except BadFileError as error:
                faults.append(str(error))
                continue
            if faults:
                warnings.warn(f"resuming from step {step}, since {'; '.join(faults)}", stacklevel=4)
            yield step, path, file
            return
    if faults:
        raise ValueError(f"no checkpoint in {os.fspath(folder)} is whole: {'; '.join(faults)}")
    yield None


def _newest_first(folder: FilePath) -> list[tuple[int, Path]]:
    paths = Path(folder).iterdir() if Path(folder).exists() else ()
    found = [(int(match[1]), path) for path in paths if (match := _CHECKPOINT.fullmatch(path.name))]
    return sorted(found, reverse=True)
