"""Offline data: fills a time-ordered buffer from datasets, and writes one out as a dataset."""

from collections.abc import Iterable, Mapping
from typing import Protocol, TypedDict, Unpack, cast

import jax
import numpy as np
from gymnasium.spaces import Tuple

from coaxlike._base.checks import is_eager
from coaxlike._base.extras import import_extra
from coaxlike._base.hosts import on_host
from coaxlike._rows.allocation import as_size
from coaxlike._rows.episodes import Episodes, as_timeline, each_episode
from coaxlike._rows.tables import moved_to_device
from coaxlike._rows.timeline import Timeline
from coaxlike.errors import TraceError
from coaxlike.experience_replay.dataset_arrays import (
    DONE_KEYS,
    TERMINAL_KEYS,
    TIMEOUT_KEYS,
    as_batch,
    as_flags,
    as_rewards,
    check_alike,
    flags_under,
    in_space,
    without_text,
)
from coaxlike.experience_replay.sequence_buffer import SequenceBuffer
from coaxlike.experience_replay.stores import HostStore
from coaxlike.ops.arrays.arguments import as_count
from coaxlike.ops.arrays.namespaces import where_rows
from coaxlike.ops.spaces.members import space_of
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
    """Return a buffer on the device that holds a dataset in D4RL's layout.

    Without ``next_observations``, a step's successor is the next row. A row that timed out has
    none, and nor has the last: such a row gives only the final observation of the step before,
    which is truncated. A terminal row needs none, and is kept. With ``next_observations`` every row
    is kept, and an episode is also truncated where the next row starts somewhere else.

    Args:
        arrays: ``observations``, ``actions``, ``rewards`` and ``terminals``, and perhaps
            ``timeouts`` and ``next_observations``, with a row for each step. The flags may have
            Minari's or Gymnasium's names, and a row of ``dones`` that is not terminal has timed
            out. Other keys are ignored. A text field of the observations is left out if it is
            alike in all rows, and otherwise becomes its UTF-8 bytes, padded with zeros.
        random_seed: An integer or a JAX key that fixes the samples.
        **options: ``alpha``, ``beta`` and ``epsilon`` are the buffer's, and all priorities are
            equal at first. ``on_host=True`` keeps the steps in NumPy. ``capacity`` leaves room to
            add steps of ``num_envs`` environments, and ``num_shards`` is for a data-parallel run.
            Each environment, or else each shard, gets an equal run of the steps. Where a run ends
            inside an episode, that is truncated, and the next run starts a new one.

    Raises:
        ValueError: If the data holds a NaN or an infinite reward. The error names the field
            and the row.

    >>> arrays = {"observations": [0, 1, 2], "actions": [0, 0, 0], "rewards": [1, 2, 4]}
    >>> buffer = from_d4rl({**arrays, "terminals": [0, 0, 0], "timeouts": [0, 0, 1]})
    >>> steps = buffer.sample_sequences(1, length=2)
    >>> steps.S_next.ravel().tolist(), steps.truncated.ravel().tolist()
    ([1, 2], [False, True])
    """
    for keys in ["observations"], ["actions"], ["rewards"], TERMINAL_KEYS:
        if not any(key in arrays for key in keys):
            raise ValueError(f"arrays must have the key {keys[0]!r}, got the keys {list(arrays)}")
    R = as_rewards(arrays["rewards"], "rewards")
    S, A = (as_batch(arrays[key], key, len(R)) for key in ("observations", "actions"))
    terminated, truncated, done = (
        flags_under(arrays, keys, len(R)) for keys in (TERMINAL_KEYS, TIMEOUT_KEYS, DONE_KEYS)
    )
    truncated |= done & ~terminated
    kept, is_last = np.ones(len(R), bool), np.arange(len(R)) == len(R) - 1
    if "next_observations" in arrays:
        S_next = as_batch(arrays["next_observations"], "next_observations", len(R))
        check_alike("next_observations", S, S_next)
        for x, y in zip(*map(jax.tree.leaves, (S, S_next)), strict=True):
            is_last[:-1] |= (x[1:] != y[:-1]).any(axis=tuple(range(1, x.ndim)))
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
    """Return a buffer on the device that holds a Minari dataset.

    An episode with no ending is truncated. The other arguments, text and NaN are treated as in
    :func:`from_d4rl`.

    Args:
        dataset: A ``MinariDataset``, some of its episodes, or the id of one on this machine.

    >>> from types import SimpleNamespace
    >>> steps = {"actions": [0], "rewards": [1], "terminations": [True], "truncations": [False]}
    >>> from_minari([SimpleNamespace(observations=[3, 4], **steps)]).sample(1).S_next.tolist()
    [4]
    """
    if isinstance(dataset, str):
        dataset = _local_dataset(dataset)
    parts: list[Episodes] = []
    for i, episode in enumerate(dataset):
        assert not isinstance(episode, str)
        name = f"episode {i}'s "
        if not len(R := as_rewards(episode.rewards, name + "rewards")):
            continue
        S = as_batch(episode.observations, name + "observations", len(R) + 1)
        A = as_batch(episode.actions, name + "actions", len(R))
        terminated = as_flags(episode.terminations, name + "terminations", len(R))
        truncated = as_flags(episode.truncations, name + "truncations", len(R))
        if (terminated | truncated)[:-1].any():
            raise ValueError(f"episode {i} goes on after a step that terminated or was truncated")
        truncated[-1] |= ~terminated[-1]
        parts.append(Episodes(S, A, R, terminated, truncated))
        check_alike(f"episode {i}", parts[0], parts[-1])
    if not parts:
        raise ValueError("the dataset has no steps")
    return _filled(jax.tree.map(lambda *xs: np.concatenate(xs), *parts), random_seed, **options)


def _local_dataset(dataset_id: str) -> Iterable[Episode]:
    minari = import_extra("minari", "minari")
    folder = import_extra("minari.storage", "minari").get_dataset_path(dataset_id) / "data"
    if folder.exists():
        storage = import_extra("minari.dataset.minari_storage", "minari").MinariStorage
        if not {"observation_space", "action_space"} <= storage.read_raw_metadata(folder).keys():
            raise ValueError(
                f"the dataset {dataset_id!r} has no spaces, so Minari would run the code that it "
                f"names as its environment. If you trust it, pass minari.load_dataset(id)."
            )
    return minari.load_dataset(dataset_id)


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

    Raises:
        ValueError: If the dtypes of the spaces cannot hold the values.

    >>> to_minari(SequenceBuffer(10), "empty-v0", None)
    Traceback (most recent call last):
    ValueError: the buffer holds no steps to write
    """
    if not isinstance(buffer, SequenceBuffer):
        raise TypeError(f"buffer must be a SequenceBuffer, got {type(buffer).__name__}")
    if not is_eager():
        raise TraceError("to_minari works on the host: call it outside JAX transforms")
    with buffer._store.lock:
        if not len(buffer):
            raise ValueError("the buffer holds no steps to write")
        sizes, *arrays = buffer._timeline()
        held = list(each_episode(Timeline(sizes, *jax.tree.map(on_host, arrays))))
    minari = import_extra("minari", "minari")
    observations, actions = space_of(env, "observation"), space_of(env, "action")
    if buffer._num_frames is not None and isinstance(observations, Tuple):
        observations = observations[-1]
    episodes = [
        import_extra("minari.data_collector", "minari").EpisodeBuffer(
            observations=in_space(observations, S, "observations"),
            actions=in_space(actions, A, "actions"),
            rewards=R,
            terminations=terminated,
            truncations=truncated,
        )
        for S, A, R, terminated, truncated in held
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
    episodes = episodes._replace(S=without_text(episodes.S), A=without_text(episodes.A))
    timeline = as_timeline(episodes, capacity, num_envs, on_host)
    if on_host:
        cast(HostStore, buffer._store).start(*timeline)
    else:
        tables = {name: moved_to_device(table.saved()) for name, table in timeline.tables.items()}
        buffer._move_to_device(timeline.sizes, timeline.heads, tables, num_shards)
    if alpha is not None:
        tree = buffer._store.priorities
        ones = np.ones((num_shards, tree.capacity), tree.dtype)
        buffer._store.priorities = tree.filled(ones, ones, -ones[:, 0])
        buffer._recompute(buffer.alpha, buffer.epsilon)
    return buffer
