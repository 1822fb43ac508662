"""Saving and loading one file."""

import os
from collections.abc import Mapping
from typing import Any, TypeVar

import gymnasium
import numpy as np

from coaxlike._checks import is_eager
from coaxlike.checkpoint import leaves, names
from coaxlike.checkpoint.container import FilePath, Stored, open_arrays, write_arrays
from coaxlike.checkpoint.parts import Parts
from coaxlike.envs.base import VectorEnv
from coaxlike.errors import TraceError

T = TypeVar("T")

_SEEDS = "@seeds"


def save(path: FilePath, agent: Any, *, seeds: Mapping[str, Any] | None = None) -> None:
    """Write all that is traced in an agent, and what its tracers and buffers hold, to one file.

    The file takes the place of an old one only when it is whole and on the disk. Static attributes,
    such as networks, optimisers and Gymnasium environments, are not saved.

    Args:
        path: The file. Missing folders are made.
        agent: An :class:`~coaxlike.Agent`, a component, or a pytree of these, arrays and numbers.
        seeds: What :func:`coaxlike.seeds.capture` gave. ``read(path, "@seeds")`` gives it back.

    >>> import coaxlike, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/agent.safetensors", coaxlike.Agent(best=9.5))
    ...     load(f"{folder}/agent.safetensors", like=coaxlike.Agent(best=0.0)).best
    9.5
    """
    _refuse_trace()
    if not isinstance(seeds, Mapping | None):
        raise TypeError(f"seeds must be what coaxlike.seeds.capture gave, got {seeds!r}")
    parts = Parts(agent).map(lambda _, leaf: leaves.gathered(leaf))
    named = [(name, leaf) for name, leaf in parts.leaves() if name is not None]
    named += [(f"{_SEEDS}[{name!r}]", np.asarray(state)) for name, state in (seeds or {}).items()]
    arrays, kinds = {}, {}
    for name, leaf in named:
        if name in arrays:
            raise ValueError(f"cannot save {name}: two arrays have that path")
        arrays[name], kinds[name] = leaves.encode(name, leaf)
    for prefix, holder in parts.holders.items():
        arrays |= {names.join(prefix, name): array for name, array in holder._export().items()}
    write_arrays(path, arrays, {name: kind for name, kind in kinds.items() if kind != "numpy"})


def load(path: FilePath, like: T, *, new_episodes: bool = False) -> T:
    """A new object like a template, with the values in a file.

    The template gives the structure, the sharing, the static attributes and the devices. It is left
    as it was, but for a Gymnasium environment, which both then hold. One from
    :func:`~coaxlike.envs.from_gymnasium` is reset.

    Args:
        path: A file that :func:`save` wrote.
        like: An object built as the saved one was.
        new_episodes: Whether to end the episodes that were under way, so that no transition joins
            them to the next. That is always done if ``like`` holds a Gymnasium environment. Ask for
            it if you keep the environment elsewhere.

    Raises:
        ValueError: If the file is damaged, of another kind or of a newer format, or if its paths,
            shapes or dtypes are not those of the template.

    >>> import numpy as np, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/x.safetensors", {"w": np.ones(3)})
    ...     load(f"{folder}/x.safetensors", like={"w": np.zeros(2)})
    Traceback (most recent call last):
    ValueError: ... ['w'] has shape (3,) in the file and (2,) in the template
    """
    _refuse_trace()
    template = Parts(like)
    with open_arrays(path) as arrays:
        try:
            restored = _restore(template, arrays)
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)} does not fit the template: {error}") from None
    models = (leaf for _, leaf in template.leaves())
    restored = restored.map(lambda _, leaf: leaves.placed(leaf, next(models)))

    _leave_episodes(restored.components, new_episodes)
    return restored.tree


def _leave_episodes(components: list[Any], always: bool) -> None:
    """End the episodes under way, if their environment was not saved."""
    envs = [node for node in components if isinstance(node, VectorEnv)]
    on_host = [env for env in envs if env._on_host]
    attributes = (value for node in components for value in vars(node).values())
    has_bare = any(isinstance(x, gymnasium.Env | gymnasium.vector.VectorEnv) for x in attributes)
    if always or on_host or (has_bare and not envs):
        for node in components:
            if hasattr(type(node), "_cut_episodes"):
                node._cut_episodes()
    for env in on_host:
        env.reset()


def _restore(template: Parts, arrays: dict[str, Stored]) -> Parts:
    wanted = {name: leaf for name, leaf in template.leaves() if name is not None}
    for name, leaf in wanted.items():
        if name not in arrays:
            raise ValueError(
                f"the file has no {name}.{names.suggestion(name, set(arrays) - set(wanted))}"
            )
        leaves.check_fits(name, arrays[name], leaf)
    known = (f"{_SEEDS}[", *(f"{prefix}." for prefix in template.holders))
    if extra := [name for name in arrays if name not in wanted and not name.startswith(known)]:
        raise ValueError(f"the template has no {min(extra)}")

    restored = template.map(
        lambda name, leaf: leaf if name is None else leaves.decode(arrays[name])
    )
    for prefix, holder in restored.holders.items():
        try:
            holder._import(names.under(prefix, arrays))
        except ValueError as error:
            raise ValueError(f"at {prefix}, {error}") from None
    return Parts(restored.tree)  # the holders have new children


def read(path: FilePath, name: str = "") -> Any:
    """Read part of a checkpoint, such as one network's weights, with no template.

    Args:
        path: A file that :func:`save` wrote. All of it is checked.
        name: A path in the saved object, such as ``"q.params"``. By default, everything. A shared
            part lies under its shortest path.

    Returns:
        NumPy arrays in nested dicts, which are keyed by attribute names, keys and positions. So
        ``params`` come as the dict that Haiku takes. If ``name`` is one array's, that array.

    >>> import coaxlike, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/agent.safetensors", coaxlike.Agent(params={"linear": {"b": 1.0}}, t=7))
    ...     read(f"{folder}/agent.safetensors", "params")
    {'linear': {'b': array(1.)}}
    """
    with open_arrays(path) as arrays:
        if not (found := names.under(name, arrays)) and name:
            hint = names.suggestion(name, arrays)
            raise ValueError(f"{os.fspath(path)} has no arrays at {name}.{hint}")
        return names.nest({rest: np.asarray(stored) for rest, stored in found.items()})


def _refuse_trace() -> None:
    if not is_eager():
        raise TraceError(
            "checkpoints are saved and loaded on the host, not under a JAX transform. Do it "
            "between compiled calls, as coaxlike.training.run(..., checkpoint_dir=...) does."
        )
