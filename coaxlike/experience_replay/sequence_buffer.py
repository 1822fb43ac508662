"""One time-ordered replay, from which sequences, transitions, frames and goals are drawn."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.checks import is_eager, require
from coaxlike._base.hosts import on_host
from coaxlike._base.limits import check_nesting
from coaxlike._base.signals import Uninterrupted
from coaxlike._base.transitions import TransitionBatch, unshared
from coaxlike._rows.allocation import as_size, no_rows, without_rows
from coaxlike._rows.episodes import whole_returns
from coaxlike._rows.tables import device_table, host_table
from coaxlike._rows.timeline import (
    ENDED,
    LARGEST_CAPACITY,
    Timeline,
    TimelineStep,
    empty_timeline,
    read_before_add,
    sizes_for,
)
from coaxlike._rows.timeline_steps import as_step, checked_extras, fitted, newest_frame
from coaxlike.core.methods import compiled, donating
from coaxlike.envs.outcome import Outcome
from coaxlike.errors import TraceError
from coaxlike.experience_replay.hindsight import Hindsight
from coaxlike.experience_replay.priorities import Prioritized
from coaxlike.experience_replay.samples import Sequences, read_sequences, read_transitions
from coaxlike.experience_replay.starts import (
    TOO_FEW,
    DeviceRandom,
    Drawn,
    HostRandom,
    Windows,
    draw_starts,
    find_starts,
)
from coaxlike.experience_replay.stores import HostStore
from coaxlike.ops.arrays.arguments import as_count, checked_number
from coaxlike.typing import Array, ArrayLike, Batch, HasSpaces, Scalar, Seed

T = TypeVar("T")


class SequenceBuffer(Prioritized):
    """Keeps the newest steps of a batch of environments in time order, each observation once.

    What is drawn is decided when sampling: sequences or n-step transitions, stacked frames, and
    hindsight goals. Draws are with replacement. The steps are NumPy arrays on the host, until
    :meth:`allocate` puts them on the device. One thread may add while others sample.

    Args:
        capacity: The most steps to hold. Each environment has ``capacity // num_envs`` of them.
            Observations of 1 KB or more have room for a final one in every 16 steps, so shorter
            episodes leave fewer steps held.
        random_seed: An integer or a JAX key that fixes the samples.
        alpha: How much priorities count, as in :class:`PrioritizedReplayBuffer`. By default there
            are none, and sampling is uniform. A new step gets the largest priority so far.
        beta: How much the weights ``W`` correct for priorities. The largest in a batch is 1.
        epsilon: Keeps a step whose priority is 0 within reach.
        num_frames: The length of the tuples of frames in which observations come. Only the newest
            frame of each is stored, and samples have the tuples again. Once a ring has dropped a
            step, its oldest ``num_frames - 1`` steps serve only as earlier frames.
        extras_period: Keeps the extras of only one step in so many, to save memory. Windows must
            then begin at those steps.

    >>> from coaxlike.envs import make
    >>> env, A = make("CartPole-v1", num_envs=2, seed=0), np.array([0, 1])
    >>> buffer = SequenceBuffer(capacity=100, random_seed=0)
    >>> for _ in range(5):
    ...     buffer.add(env.observation, A, env.step(A))
    >>> buffer.size, buffer.sample_sequences(8, length=3).S.shape, buffer.sample(8, n=2).S.shape
    (10, (3, 8, 4), (8, 4))
    """

    def __init__(
        self,
        capacity: int,
        random_seed: Seed = None,
        *,
        alpha: Scalar | None = None,
        beta: Scalar = 1.0,
        epsilon: Scalar = 1e-4,
        num_frames: int | None = None,
        extras_period: int = 1,
    ) -> None:
        self._capacity = as_size("capacity", capacity, LARGEST_CAPACITY)
        self._num_frames = None if num_frames is None else as_count(num_frames, "num_frames")
        self._extras_period = as_count(extras_period, "extras_period")
        self._is_prioritized, self.beta = alpha is not None, beta
        self._store = self._empty_store()
        if alpha is not None:
            self.alpha, self.epsilon = alpha, epsilon
        self._seed(random_seed, "replay")

    def _empty_store(self) -> HostStore:
        # Each draw masks the whole top level of the tree, so that is kept short.
        tree_options = {"widest_top": 512, "keeps_minima": False}
        return HostStore(self._capacity, tree_options if self._is_prioritized else None)

    def _settings(self) -> dict[str, int]:
        return {**super()._settings(), "extras_period": self._extras_period}

    def allocate(self, env: HasSpaces, /, *, extras: Batch = None, num_shards: int = 1) -> Self:
        """Keep the steps on the device, where JAX transforms can reach them, and return the buffer.

        All the memory is taken at once, in JAX's dtypes.

        Args:
            env: Gives ``observation_space``, ``action_space`` and ``num_envs``, which is 1 if it is
                missing.
            extras: An example of what :meth:`add` will get as ``extras``.
            num_shards: The number of devices of a data-parallel run. Each samples from the steps
                of its own environments.
        """
        self._check_is_new()
        rows, num_envs = no_rows(env), as_count(getattr(env, "num_envs", 1), "env.num_envs")
        if num_envs % as_count(num_shards, "num_shards"):
            raise ValueError(f"{num_envs} environments do not divide into {num_shards} shards")
        check_nesting(extras, "extras")
        S, extras = newest_frame(rows.S, self._num_frames), checked_extras(extras, num_envs)
        sizes = sizes_for(self._capacity, num_envs, S, self._extras_period)
        timeline = empty_timeline(sizes, S, rows.A, without_rows(extras), device_table)
        self._move_to_device(*timeline, int(num_shards))
        return self

    def add(
        self,
        S: Batch,
        A: Batch,
        outcome: Outcome,
        *,
        logP: Array | None = None,
        extras: Batch = None,
    ) -> None:
        """Store a copy of one step of every environment, except for those that only reset.

        A step that does not go on from the one before, as after ``env.reset()``, starts an episode,
        and the one before is truncated.

        Args:
            S: The observations, with leaves of shape ``(num_envs, ...)``.
            A: The actions taken there.
            outcome: What ``env.step(A)`` returned. If you transform ``S``, do the same to its
                ``S_next``.
            logP: The actions' log-probabilities. By default 0, which PPO refuses.
            extras: Any further pytree with a row for each environment, such as a recurrent carry.
        """
        if not self._uses_host("add"):
            step = as_step(S, A, outcome, logP, extras, self._num_frames, on_host=False)
            return self._add_on_device(unshared(step))
        store: Any = self._store
        if not store.tables:
            check_nesting((S, A, outcome, extras), "the step")  # later steps must be like it
        step = as_step(S, A, outcome, logP, extras, self._num_frames, on_host=True)
        with store.lock:
            store.prepare_to_write()
            if store.tables:
                timeline = self._timeline()
            else:
                sizes = sizes_for(self._capacity, len(step.R), step.S, self._extras_period)
                timeline = empty_timeline(sizes, step.S, step.A, step.extras, host_table)
            timeline, step = fitted(timeline, step)
            with Uninterrupted():
                if not store.tables:
                    store.start(*timeline)
                return self._write(timeline, step)

    @donating
    def _add_on_device(self, step: TimelineStep) -> None:
        self._write(*fitted(self._timeline(), step))

    def _write(self, timeline: Timeline, step: TimelineStep) -> None:
        _, self._store.heads, self._store.tables = timeline.added(step)
        if self._is_prioritized:
            envs = np.arange(len(step.valid), dtype=np.int32)
            self._prioritize(timeline.slots(envs, timeline.heads["count"]), None, step.valid)

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        period: int = 1,
        burn_in: int = 0,
        extras: str = "all",
        num_frames: int | None = None,
    ) -> Sequences:
        """Return windows of ``burn_in + length`` steps.

        A window may run across the ends of episodes, but never from the newest step to the oldest.

        Args:
            batch_size: The number of windows.
            length: The steps to learn from.
            period: Windows begin only at every ``period``-th step of an environment. Above 1, a
                draw by priority reads all ``capacity / period`` candidates. No other draw makes a
                pass over the buffer.
            burn_in: The steps that come before those to learn from.
            extras: Whether to give those of ``"all"`` steps, or of each window's ``"first"``.
            num_frames: Makes each observation a tuple of so many. By default, the buffer's own.

        Raises:
            ValueError: If no whole window is held. Under a JAX transform ``valid`` is false.
        """
        span = as_count(length, "length") + as_count(burn_in, "burn_in", least=0)
        period, kept = as_count(period, "period", most=LARGEST_CAPACITY), self._extras_period
        if extras not in ("all", "first"):
            raise ValueError(f"extras must be 'all' or 'first', got {extras!r}")
        if kept > 1 and (extras == "all" or period % kept):
            raise ValueError(
                f"a buffer with extras_period={kept} needs extras='first' and a period that is a "
                f"multiple of {kept}, got extras={extras!r} and period={period}"
            )
        size, is_host = as_count(batch_size, "batch_size"), self._uses_host("sample_sequences")
        windows = Windows(size, span, self._frames(num_frames), period)
        sample = self._sequences if is_host else self._compiled_sequences
        with self._store.lock:
            return sample(windows, extras == "first")

    def sample(
        self,
        batch_size: int = 32,
        *,
        n: int = 1,
        gamma: Scalar = 0.99,
        num_frames: int | None = None,
        hindsight: Hindsight | None = None,
    ) -> TransitionBatch:
        """Return ``n``-step transitions, as :class:`~coaxlike.reward_tracing.NStep` makes them.

        A step can be drawn once ``n`` more have followed it, or its episode has ended. Its
        ``extra_info`` holds its extras, if all steps keep theirs. ``S_next`` is the final
        observation also after a termination.

        Args:
            n: The most steps that a row spans.
            gamma: The discount, in ``[0, 1]``.
            num_frames: As for :meth:`sample_sequences`.
            hindsight: Gives rows other goals.

        Raises:
            ValueError: If no step can be drawn yet. Under a JAX transform ``W`` is 0.
        """
        if not (hindsight is None or isinstance(hindsight, Hindsight)):
            raise TypeError(f"hindsight must be a Hindsight or None, got {hindsight!r}")
        sizes = as_count(batch_size, "batch_size"), as_count(n, "n"), self._frames(num_frames)
        sample = self._transitions if self._uses_host("sample") else self._compiled_transitions
        with self._store.lock:
            return sample(
                Windows(*sizes, waits=True), checked_number("gamma", gamma, 0, 1), hindsight
            )

    def update(self, idx: ArrayLike, priorities: ArrayLike) -> None:
        """Give steps, and so the windows that begin there, new priorities.

        A step that has since been overwritten is skipped.

        Args:
            idx: A sample's ``idx``.
            priorities: Such as TD errors, in the shape of ``idx``, or one for all. Signs are lost.

        Raises:
            ValueError: If the buffer is uniform, a priority is not finite, or no step ever had an
                ``idx``. Under your own JAX transform, such steps are skipped instead.
        """
        self._uses_host("update")
        if not self._is_prioritized:
            raise ValueError("a uniform buffer has no priorities: build it with an alpha")
        self._update(idx, priorities, "priorities")

    def episode_returns(self) -> np.ndarray:
        """Return the undiscounted return of each whole episode that the buffer holds.

        An episode that is under way, or whose start has been overwritten, is left out. The order
        is by environment and then by time, which for a dataset is its own order. A dataset's
        episode counts once even if it was split between environments or shards. An episode that
        began before the first :meth:`add` counts from there.

        >>> from coaxlike.experience_replay import from_d4rl
        >>> arrays = {"observations": [0, 1, 2], "actions": [0, 0, 0], "rewards": [1, 2, 4]}
        >>> from_d4rl({**arrays, "terminals": [0, 1, 1]}).episode_returns().tolist()
        [3.0, 4.0]
        """
        if not is_eager():
            raise TraceError("episode_returns works on the host: call it outside JAX transforms")
        with self._store.lock:
            if not self._store.tables:
                return np.zeros(0)
            sizes, heads, tables = self._timeline()
            arrays = jax.tree.map(on_host, (heads, {"records": tables["records"]}))
            return whole_returns(Timeline(sizes, *arrays))

    def _heads(self) -> dict[str, Any]:
        heads = self._store.heads
        if (shape := heads["count"].shape[:-1]) != ():
            raise ValueError(
                f"expected one buffer, got a sweep of shape {shape}: use it under vmap"
            )
        return heads

    def _timeline(self) -> Timeline:
        return Timeline(self._store.sizes, self._heads(), self._store.tables)

    def _locate(self, idx: Array) -> tuple[Array, Array]:
        if not self._store.tables:
            return idx, np.zeros(idx.shape, bool)
        timeline = self._timeline()
        steps = timeline.located(idx)
        return timeline.slots(*steps), timeline.holds(*steps)

    def _check_was_added(self, idx: Array) -> None:
        was_added: Array = np.zeros(idx.shape, bool)
        if "size" in self._store.heads:
            count, sizes = self._heads()["count"], self._store.sizes
            count = on_host(count) if is_eager() else jnp.asarray(count)
            envs, numbers = Timeline(sizes, {"count": count}, {}).located(idx)
            may_have_wrapped = count[envs] >= sizes.steps
            is_int32 = (idx >= 0) & (idx <= 2**31 - 1)
            was_added = ((numbers < count[envs]) | may_have_wrapped) & is_int32
        require(was_added, ValueError, "no step was ever added with idx {got}", idx)

    @staticmethod
    def _cleared(heads: dict[str, Any]) -> dict[str, Any]:
        zeros, record = heads["count"] * 0, heads["record"].at[..., -1].set(ENDED)
        return {**heads, "count": zeros, "size": zeros, "record": record}

    def _cut_episodes(self) -> None:
        with (store := self._store).lock:
            if "is_cut" in store.heads:
                store.heads = {**store.heads, "is_cut": store.heads["is_cut"] | True}

    def _frames(self, num_frames: int | None) -> int | None:
        return self._num_frames if num_frames is None else as_count(num_frames, "num_frames")

    def _sequences(self, windows: Windows, first_extras: bool) -> Sequences:
        return self._draw(windows, partial(read_sequences, first_extras=first_extras))

    def _transitions(
        self, windows: Windows, gamma: Scalar, hindsight: Hindsight | None
    ) -> TransitionBatch:
        return self._draw(windows, partial(read_transitions, gamma=gamma, hindsight=hindsight))

    _compiled_sequences = compiled(static=["windows", "first_extras"])(_sequences)
    _compiled_transitions = compiled(static=["windows"])(_transitions)

    def _draw(self, windows: Windows, read: Callable[[Timeline, Windows, Drawn], T]) -> T:
        if not self._store.tables:
            raise ValueError(TOO_FEW.format(windows.span).format(got=0))
        timeline, tree = self._timeline(), self._tree() if self._is_prioritized else None
        starts = find_starts(timeline, windows)

        def draw(random: HostRandom | DeviceRandom) -> T:
            drawn = draw_starts(timeline, starts, windows.batch_size, random, tree, self.beta)
            return read(timeline, windows, drawn)

        if isinstance(self._store, HostStore):
            return draw(HostRandom(self._generator()))
        keys = [self._next_key() for _ in range(3)]
        self._store.heads, batch = read_before_add(timeline.heads, lambda: draw(DeviceRandom(keys)))
        return batch
