"""Offline data: fills a time-ordered buffer from datasets, and writes one out as a dataset."""

from collections.abc import Iterable, Mapping
from typing import Protocol, TypedDict, Unpack

import jax
import numpy as np
from gymnasium.spaces import Space, Tuple

from coaxlike._base.checks import is_eager
from coaxlike._base.extras import import_extra
from coaxlike._base.hosts import on_host
from coaxlike._rows.allocation import as_size, check_structure
from coaxlike._rows.episodes import Episodes, as_contents, each_episode
from coaxlike.errors import TraceError
from coaxlike.experience_replay.sequence_buffer import SequenceBuffer
from coaxlike.ops.arguments import as_count, is_numeric
from coaxlike.ops.spaces import map_space, space_of
from coaxlike.ops.windows import where_rows
from coaxlike.typing import Batch, HasSpaces, Scalar, Seed


class Episode(Protocol):
    """An episode as Minari gives it, with one more observation than actions."""

    observations: Batch
    actions: Batch
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray


class Options(TypedDict, total=False):
    on_host: bool
    capacity: int | None
    num_envs: int | None
    num_shards: int
    alpha: Scalar | None
    beta: Scalar
    epsilon: Scalar


def from_d4rl(
    arrays: Mapping[str, Batch], random_seed: Seed = None, **options: Unpack[Options]
) -> SequenceBuffer:
    """A buffer on the device that holds a dataset in D4RL's layout.

    Without ``next_observations``, a step's successor is the next row. A row that timed out has
    none, and nor has the last: such a row gives only the final observation of the step before,
    which is truncated. A terminal row needs none, and is kept. With ``next_observations`` every row
    is kept, and an episode is also truncated where the next row starts somewhere else.

    Args:
        arrays: ``observations``, ``actions``, ``rewards`` and ``terminals``, and perhaps
            ``timeouts`` and ``next_observations``, with a row for each step. Others are ignored.
        random_seed: An integer or a JAX key that fixes the samples.
        **options: ``alpha``, ``beta`` and ``epsilon`` are the buffer's. ``on_host=True`` keeps the
            steps in NumPy. ``capacity`` leaves room to add steps of ``num_envs`` environments, and
            ``num_shards`` is for a data-parallel run. Each environment, or else each shard, gets
            an equal run of the steps, and an episode that is split there is truncated.

    >>> arrays = {"observations": [0, 1, 2], "actions": [0, 0, 0], "rewards": [1, 2, 4]}
    >>> buffer = from_d4rl({**arrays, "terminals": [0, 0, 0], "timeouts": [0, 0, 1]})
    >>> steps = buffer.sample_sequences(1, length=2)
    >>> steps.S_next.ravel().tolist(), steps.truncated.ravel().tolist()
    ([1, 2], [False, True])
    """
    for key in "observations", "actions", "rewards", "terminals":
        if key not in arrays:
            raise ValueError(f"arrays must have the key {key!r}, got the keys {list(arrays)}")
    R = _numbers(arrays["rewards"], "rewards", None)
    S, A = (_batch(arrays[key], key, len(R)) for key in ("observations", "actions"))
    terminated = _flags(arrays["terminals"], "terminals", len(R))
    truncated = _flags(arrays.get("timeouts", np.zeros(len(R))), "timeouts", len(R))
    kept, is_last = np.ones(len(R), bool), np.arange(len(R)) == len(R) - 1
    if "next_observations" in arrays:
        S_next = _batch(arrays["next_observations"], "next_observations", len(R))
        _check_alike("next_observations", S, S_next)
        for x, y in zip(*map(jax.tree.leaves, (S, S_next)), strict=True):
            jumps = (x[1:] != y[:-1]) & ((x[1:] == x[1:]) | (y[:-1] == y[:-1]))
            is_last[:-1] |= jumps.any(axis=tuple(range(1, x.ndim)))
        truncated |= is_last & ~terminated
    else:
        kept = terminated | ~(truncated | is_last)
        truncated = np.where(terminated, truncated, ~np.roll(kept, -1))
        S_next = where_rows(terminated, S, jax.tree.map(lambda x: np.roll(x, -1, axis=0), S))
    ends = (terminated | truncated)[kept]
    S = jax.tree.map(
        lambda x, y: np.insert(
            x[kept].astype(np.result_type(x, y)), np.flatnonzero(ends) + 1, y[kept][ends], axis=0
        ),
        S,
        S_next,
    )
    rest = jax.tree.map(lambda x: x[kept], (A, R, terminated, truncated))
    return _filled(Episodes(S, *rest), random_seed, **options)


def from_minari(
    dataset: str | Iterable[Episode], random_seed: Seed = None, **options: Unpack[Options]
) -> SequenceBuffer:
    """A buffer on the device that holds a Minari dataset. An episode with no ending is truncated.

    Args:
        dataset: A ``MinariDataset``, some of its episodes, or the id of one on this machine.
        random_seed: An integer or a JAX key that fixes the samples.
        **options: As for :func:`from_d4rl`.

    >>> from types import SimpleNamespace
    >>> steps = {"actions": [0], "rewards": [1], "terminations": [True], "truncations": [False]}
    >>> from_minari([SimpleNamespace(observations=[3, 4], **steps)]).sample(1).S_next.tolist()
    [4]
    """
    if isinstance(dataset, str):
        dataset = import_extra("minari", "minari").load_dataset(dataset)
    parts: list[Episodes] = []
    for i, episode in enumerate(dataset):
        assert not isinstance(episode, str)
        name = f"episode {i}'s "
        if not len(R := _numbers(episode.rewards, name + "rewards", None)):
            continue
        S = _batch(episode.observations, name + "observations", len(R) + 1)
        A = _batch(episode.actions, name + "actions", len(R))
        terminated = _flags(episode.terminations, name + "terminations", len(R))
        truncated = _flags(episode.truncations, name + "truncations", len(R))
        if (terminated | truncated)[:-1].any():
            raise ValueError(f"episode {i} goes on after a step that terminated or was truncated")
        truncated[-1] |= ~terminated[-1]
        parts.append(Episodes(S, A, R, terminated, truncated))
        _check_alike(f"episode {i}", parts[0], parts[-1])
    if not parts:
        raise ValueError("the dataset has no steps")
    return _filled(jax.tree.map(lambda *xs: np.concatenate(xs), *parts), random_seed, **options)


def to_minari(
    buffer: SequenceBuffer, dataset_id: str, env: HasSpaces, /, **metadata: object
) -> Iterable[Episode]:
    """Write the steps that a buffer holds as a local Minari dataset, and return that.

    An episode that is under way is written as truncated, and one whose start has been overwritten
    begins at its oldest step. Stacked observations are written as single frames. Neither ``logP``
    nor extras are written.

    Args:
        buffer: On the host or the device.
        dataset_id: Such as ``"cartpole/random-v0"``. Minari puts it under ``MINARI_DATASETS_PATH``.
        env: Gives the spaces.
        **metadata: For ``minari.create_dataset_from_buffers``, such as ``author``, or the ``env``
            that the dataset can recover. Images are kept exact, unless ``jpeg_encoding`` is set.

    >>> to_minari(SequenceBuffer(10), "empty-v0", None)
    Traceback (most recent call last):
    ValueError: the buffer holds no steps to write
    """
    if not isinstance(buffer, SequenceBuffer):
        raise TypeError(f"buffer must be a SequenceBuffer, got {type(buffer).__name__}")
    if not is_eager():
        raise TraceError("to_minari works on the host: call it outside JAX transforms")
    if not len(buffer) or (timeline := buffer._steps.timeline) is None:
        raise ValueError("the buffer holds no steps to write")
    minari = import_extra("minari", "minari")
    observations, actions = space_of(env, "observation"), space_of(env, "action")
    if buffer._num_frames is not None and isinstance(observations, Tuple):
        observations = observations[-1]
    heads, columns = jax.tree.map(on_host, (timeline.heads, timeline.columns))
    episodes = [
        import_extra("minari.data_collector", "minari").EpisodeBuffer(
            observations=_in_space(observations, S, "observations"),
            actions=_in_space(actions, A, "actions"),
            rewards=R,
            terminations=terminated,
            truncations=truncated,
        )
        for S, A, R, terminated, truncated in each_episode(
            timeline._replace(heads=heads, columns=columns)
        )
    ]
    given = {"observation_space": observations, "action_space": actions, "jpeg_encoding": False}
    return minari.create_dataset_from_buffers(dataset_id, episodes, **{**given, **metadata})


def _filled(
    episodes: Episodes,
    random_seed: Seed,
    *,
    on_host: bool = False,
    capacity: int | None = None,
    num_envs: int | None = None,
    num_shards: int = 1,
    alpha: Scalar | None = None,
    beta: Scalar = 1.0,
    epsilon: Scalar = 1e-4,
) -> SequenceBuffer:
    size, num_shards = len(episodes.R), as_count(num_shards, "num_shards")
    num_envs = num_shards if num_envs is None else as_count(num_envs, "num_envs")
    if num_envs % num_shards or (on_host and num_shards > 1):
        raise ValueError(f"cannot make {num_shards} shards of {num_envs} environments, {on_host=}")
    if size < num_envs:
        raise ValueError(f"the dataset has {size} whole steps, and needs at least {num_envs}")
    least = -(-size // num_envs) * num_envs
    capacity = least if capacity is None else as_size("capacity", capacity)
    if capacity < least:
        raise ValueError(f"capacity must be at least {least} to hold the dataset, got {capacity}")
    buffer = SequenceBuffer(capacity, random_seed, alpha=alpha, beta=beta, epsilon=epsilon)
    contents = as_contents(episodes, capacity, num_envs, on_host)
    return buffer._loaded(contents, None if on_host else num_shards)


def _batch(tree: Batch, name: str, num_rows: int) -> Batch:
    """Arrays in dicts and tuples. A list is an array."""
    if isinstance(tree, Mapping):
        return {key: _batch(x, f"{name}[{key!r}]", num_rows) for key, x in tree.items()}
    if isinstance(tree, tuple):
        return tuple(_batch(x, f"{name}[{i}]", num_rows) for i, x in enumerate(tree))
    if not is_numeric((array := np.asarray(tree)).dtype):
        raise TypeError(f"{name} must hold numbers, got {array.dtype}")
    if array.shape[:1] != (num_rows,):
        raise ValueError(f"{name} must have {num_rows} rows, got shape {array.shape}")
    return array


def _numbers(values: Batch, name: str, num_rows: int | None) -> np.ndarray:
    array = np.asarray(values)
    if not array.ndim or array.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must have one number for each step, got shape {array.shape}")
    return _batch(array, name, len(array) if num_rows is None else num_rows).reshape(-1)


def _flags(values: Batch, name: str, num_rows: int) -> np.ndarray:
    array = _numbers(values, name, num_rows)
    if (others := array[(array != 0) & (array != 1)]).size:
        raise ValueError(f"{name} must hold only 0 and 1, got {others[0]}")
    return array.astype(bool)


def _check_alike(name: str, like: Batch, tree: Batch) -> None:
    check_structure(name, jax.tree.structure(like), jax.tree.structure(tree))
    for x, y in zip(*map(jax.tree.leaves, (like, tree)), strict=True):
        if x.shape[1:] != y.shape[1:]:
            raise ValueError(f"{name} must have rows of shape {x.shape[1:]}, got {y.shape[1:]}")


def _in_space(space: Space, X: Batch, name: str) -> Batch:
    def cast(part: Space, x: np.ndarray) -> np.ndarray:
        if (shape := np.shape(x)[1:]) != part.shape:
            raise ValueError(f"the buffer's {name} have shape {shape}, which does not fit {part}")
        return x.astype(part.dtype, copy=False)

    return map_space(cast, space, X)
