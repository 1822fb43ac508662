"""The carry of a recurrent network, in acting and in replay."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.public import stored
from coaxlike._compat import as_varying, varying_axes
from coaxlike.approximators.adapters import calling
from coaxlike.approximators.base import Approximator
from coaxlike.approximators.carries import (
    InitialCarry,
    first_carry,
    for_agents,
    merge_agents,
    output_and_carry,
    repeat_rows,
    starts_of_agents,
)
from coaxlike.approximators.composition.axes import leading_axes, restored, single
from coaxlike.approximators.composition.heads import DistributionHead
from coaxlike.approximators.composition.inputs import Inputs
from coaxlike.approximators.composition.reading import read
from coaxlike.approximators.composition.rows import first_row, num_rows, with_rows
from coaxlike.approximators.distributions import without_nan
from coaxlike.core.fields import State
from coaxlike.core.methods import compiled
from coaxlike.core.seeding import Seeded
from coaxlike.envs.teams.spaces import agents_sharing, seen_by_agents
from coaxlike.ops.arrays.arguments import as_count
from coaxlike.ops.arrays.batching import check_lead
from coaxlike.ops.arrays.recurrence import checked_starts, restarted, scan_episodes
from coaxlike.ops.sampling import draws
from coaxlike.ops.sampling.keys import as_key
from coaxlike.ops.spaces.members import space_of
from coaxlike.typing import (
    Array,
    ArrayLike,
    Batch,
    HasSpaces,
    Key,
    Observation,
    Params,
    PyTree,
    Seed,
)


@stored
class Unrolled(NamedTuple):
    """What ``unroll`` returns."""

    output: Batch
    next_output: Batch
    carry: Batch


class Memory(Seeded):
    """A part that holds a carry for each environment, or for each agent of each of a team's games.

    A network sees the agents as rows, game after game, as ``keeping_axes`` lays out observations.
    """

    carry = State(per_device=True)
    _initial = State()
    _has_memory = True
    _num_agents = 0  # if it is not 0, the carry has an axis of agents after that of the games

    def _start_memory(self, initial_carry: InitialCarry, env: HasSpaces) -> None:
        self._initial = first_carry(initial_carry)
        if names := agents_sharing(space_of(env, "observation")):
            self._num_agents = len(names)
        self.carry = self._new_carry(as_count(getattr(env, "num_envs", 1), "num_envs"), 0)

    def reset(self, num_envs: int | None = None) -> None:
        """Set every row of ``carry`` to the initial carry, with ``num_envs`` rows if given."""
        axis = self._key.ndim - 1  # after the axes of a sweep
        held = jax.tree.leaves(self.carry)[0].shape[axis]
        size = held if num_envs is None else as_count(num_envs, "num_envs")
        self.carry = as_varying(self._new_carry(size, axis), varying_axes(self.carry))

    def _new_carry(self, size: int, axis: int) -> Batch:
        carry = repeat_rows(self._initial, size, axis)
        return for_agents(carry, self._num_agents, axis + 1) if self._num_agents else carry

    @property
    def _memory(self) -> Self:
        """The part that holds the carry. A policy may have its memory in another part."""
        return self

    def _first_rows(self, size: int) -> Batch:
        return repeat_rows(self._initial, size)

    def _restarted_carry(self, starts: ArrayLike, rows: set[int]) -> Batch:
        """Return the carry for a step of so many rows, with one batch axis."""
        carry, lead = self.carry, jax.tree.leaves(self.carry)[0].shape[:2]
        held = f"each of {lead[0]} environments"
        if self._num_agents:
            held = f"{lead[1]} agents in each of {lead[0]} games"
            carry, starts = merge_agents(carry, 0), starts_of_agents(starts, lead)
        starts = checked_starts(starts, 1)
        if wrong := (rows | {len(starts)}) - {num_rows(carry)}:
            raise ValueError(
                f"this {type(self).__name__} holds a carry for {held}, got {max(wrong)} rows. For "
                "other environments, reset(num_envs) a copy."
            )
        return restarted(starts, carry, self._initial)

    def _keep_carry(self, carry: Batch) -> None:
        """Hold the carry that follows a step, given with one batch axis."""
        self.carry = jax.tree.map(lambda x, old: x.reshape(old.shape), carry, self.carry)


class Recurrent(Memory, Approximator):
    """A network ``func(*inputs, carry, is_training)`` that returns ``(output, carry)``."""

    def _build_with_carry(
        self,
        func: calling.Func,
        env: HasSpaces,
        inputs: Inputs,
        initial_carry: InitialCarry,
        random_seed: Seed,
    ) -> None:
        self._start_memory(initial_carry, env)
        initial = self._initial

        def output_in(result: PyTree) -> Batch:
            return self._for_head(output_and_carry(result, initial)[0])

        self._build(func, env, inputs, random_seed, [initial], output_in)

    @property
    def _first_carries(self) -> list[Batch]:
        return [self._traced["_initial"]]

    def _for_head(self, output: PyTree) -> Batch:
        """Return the part of the network's output that the head describes."""
        return output

    def function(
        self, params: Params, state: Params, rng: Key, *inputs: Batch, is_training: bool = False
    ) -> tuple[tuple[Batch, Batch], Params]:
        """Take one step as a pure function, and return ``((output, carry), new state)``.

        The last of ``inputs`` is the carry, and the others are preprocessed. No row is restarted.
        """
        *features, carry = inputs
        call = calling.call_with(features, self._cast, is_training, [carry])
        result, state = calling.apply(self._func, params, state, rng, call)
        output, carry = output_and_carry(result, carry)
        size, own = num_rows(features), self._for_head(output)
        output = jax.tree.map(
            lambda x: with_rows(x, size, x is own and self._head.shares_rows),
            output,
            is_leaf=lambda x: x is own,
        )
        return (output, carry), state

    @compiled(static=["burn_in"])
    def unroll(
        self,
        S: Batch,
        starts: ArrayLike,
        carry: Batch = None,
        *,
        S_next: Batch = None,
        burn_in: int = 0,
        A: Batch = None,
        A_next: Batch = None,
    ) -> Unrolled:
        """Return the outputs for sequences of steps, as acting gives them. This changes nothing.

        Args:
            S: The observations, with leading axes ``(T, B)``.
            starts: Bools of that shape: whether each step is the first of its episode.
            carry: ``carry`` as it was before the first step. By default, the initial one.
            S_next: Each step's true successor, if its output is wanted too. That comes from the
                carry that the step left, also where the episode ended, and in evaluation mode.
            burn_in: How many steps only warm up the carry. They give no output and no gradient.
            A: The actions, which only a :class:`RecurrentQ` of type 1 takes.
            A_next: The actions that go with ``S_next``, likewise.

        Returns:
            A named tuple of ``output`` and ``next_output`` (or ``None``), with leading axes
            ``(T - burn_in, B)``, and the ``carry`` after the last step. If ``S`` holds whole games
            of :doc:`a team </teams>`, these have an axis of agents next, which ``starts`` may lack.
        """
        space = self.observation_space
        if self._num_agents:
            S, S_next = (None if X is None else seen_by_agents(space, X) for X in (S, S_next))
        if not (self._num_agents and len(lead := leading_axes(space, S)) == 3):
            return self._unroll(S, starts, carry, S_next, burn_in, A, A_next)
        steps = {"S": S, "S_next": S_next, "A": A, "A_next": A_next}
        for name, X in {**steps, "carry": carry}.items():
            check_lead(X, name, lead[1:] if name == "carry" else lead)
        starts, carry = starts_of_agents(starts, lead), merge_agents(carry, 0)
        rows = self._unroll(starts=starts, carry=carry, burn_in=burn_in, **merge_agents(steps, 1))
        output, ahead = restored(rows[:2], lead[1:], 1)
        return Unrolled(output, ahead, restored(rows.carry, lead[1:]))

    def _unroll(
        self,
        S: Batch,
        starts: ArrayLike,
        carry: Batch,
        S_next: Batch,
        burn_in: int,
        A: Batch,
        A_next: Batch,
    ) -> Unrolled:
        starts, keys = checked_starts(starts, 2), draws.split(self._peek_key(), 3)
        X = self._over_time("S", keys[0], (S, A), starts)
        X_next = None
        if S_next is not None:
            X_next = self._over_time("S_next", keys[1], (S_next, A_next), starts)
        if carry is None:
            carry = self._first_rows(starts.shape[1])

        def evaluate(params: Params, state: Params, key: Key, mode: bool) -> tuple[PyTree, Params]:
            def cell(step: PyTree, carry: Batch, state: Params) -> tuple[Batch, Batch, Params]:
                key, features = as_key(step[0]), step[1]
                result, new = self.function(params, state, key, *features, carry, is_training=mode)
                return *result, new if mode else state

            words = jax.random.key_data(draws.split(key, len(starts) + 1))
            outputs, carries, new_state = scan_episodes(
                cell, (words[1:], X), starts, carry, self._initial, state, burn_in
            )
            ahead = None
            if X_next is not None:  # each from the carry that its own step left, before any restart
                steps = *jax.tree.map(lambda x: x[burn_in:], X_next), carries
                rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), steps)
                (ahead, _), _ = self.function(params, state, as_key(words[0]), *rows)
                ahead = jax.tree.map(lambda x, like: x.reshape(like.shape), ahead, outputs)
            return Unrolled(outputs, ahead, jax.tree.map(lambda x: x[-1], carries)), new_state

        return read(self, keys[2], evaluate)

    def _advance(self, S: Batch, A: Batch, starts: ArrayLike) -> Batch:
        """Return the output for one step of the environments, and update the carry."""
        first, second = draws.split(self._next_key())
        features = self._features(first, S, A)
        inputs = *features, self._restarted_carry(starts, set(map(num_rows, features)))

        def evaluate(params: Params, state: Params, key: Key, mode: bool) -> tuple[PyTree, Params]:
            return self.function(params, state, key, *inputs, is_training=mode)

        output, carry = read(self, second, evaluate)
        self._keep_carry(carry)
        return output

    def _features(self, key: Key, S: Batch, A: Batch) -> tuple[Batch, ...]:
        if self._modeltype != 1:
            if A is not None:
                hint = ": pick values by ops.take_actions" if self._modeltype == 2 else ""
                raise TypeError(f"func(S, carry, is_training) takes no action{hint}")
            return (self.observation_preprocessor(key, S),)
        if A is None:
            raise TypeError("func(S, A, carry, is_training) needs an action for each observation")
        first, second = draws.split(key)
        return self.observation_preprocessor(first, S), self.action_preprocessor(second, A)

    def _over_time(self, name: str, key: Key, inputs: tuple[Batch, Batch], starts: Array) -> PyTree:
        """Preprocess observations and actions whose leading axes are time and batch."""
        shapes = [jnp.shape(x) for x in jax.tree.leaves(inputs)]
        message = f"{name} must have the leading axes {starts.shape} of starts"
        if (leads := {shape[:2] for shape in shapes}) != {starts.shape}:
            raise ValueError(f"{message}, got {sorted(leads)}")
        rows = jax.tree.map(lambda x: x.reshape(starts.size, *x.shape[2:]), inputs)
        features = self._features(key, *rows)  # a preprocessor takes one batch axis
        if {*map(num_rows, features)} != {starts.size}:
            raise ValueError(f"{message}, and then one member of its space, got {shapes}")
        return jax.tree.map(lambda x: x.reshape(*starts.shape, *x.shape[1:]), features)


def act_once(pi: Any, s: Observation, return_logp: bool) -> Any:
    A, logP = pi.act(single(pi, s), np.zeros(1, bool))
    return (pi._head.first(A), first_row(logP)) if return_logp else pi._head.first(A)


def choose_actions(
    pi: object, head: DistributionHead, dist_params: PyTree, key: Key, greedy: bool
) -> tuple[Batch, jax.Array]:
    """Return actions and their log-probabilities, which are 0 for the mode."""
    dist_params = without_nan(pi, dist_params)
    if greedy:
        return head.mode(dist_params, key), jnp.zeros(num_rows(dist_params), jnp.float32)
    return head.draw(dist_params, key)
