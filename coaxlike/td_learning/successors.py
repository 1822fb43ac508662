"""Evaluates a TD learner's functions at the next observations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from coaxlike._base.transitions import TransitionBatch
from coaxlike.approximators.composition.heads import ValueHead
from coaxlike.approximators.composition.rows import per_action
from coaxlike.approximators.controller import Controller
from coaxlike.learners.arguments import check_rows, field_of
from coaxlike.ops.sampling import draws
from coaxlike.td_learning import controllers
from coaxlike.typing import Batch, Key, Params, PyTree


class Bound(NamedTuple):
    """A function, with the weights and the state that ``target_func`` was given for it."""

    f: Any
    params: Params
    state: Params


class Successors:
    """The next observations of a batch, and the arguments of ``target_func`` that go with them.

    Its methods give values in the form of the trained function's output, whatever the target
    network's own form. Each evaluation takes a new key.
    """

    def __init__(
        self, learner: Any, params: PyTree, state: PyTree, key: Key, batch: TransitionBatch
    ) -> None:
        self.head: ValueHead = learner._trained._head
        self.S_next = field_of(batch, "S_next", learner)
        self._functions, self._params, self._state = learner._functions, params, state
        self.batch, self._key, self._num_keys = batch, key, 0

    def __getitem__(self, role: str) -> Bound:
        """Return the function that has a role, such as ``"q_targ"``."""
        return Bound(self._functions[role], self._params[role], self._state[role])

    def each(self, role: str) -> list[Bound]:
        """Return the functions of a role that holds a list."""
        return list(map(Bound, self._functions[role], self._params[role], self._state[role]))

    def key(self) -> Key:
        self._num_keys += 1
        return draws.fold_in(self._key, self._num_keys)

    def values(self, critic: Bound, A: Batch = None) -> Batch:
        """Return the value of each observation, or of an action there."""
        f, params, state = critic
        output, _ = f._pipeline.evaluate(params, state, self.key(), self.S_next, A)
        return self.head.adopt(check_rows("S_next", self.batch, output), f._head)

    def all_values(self, critic: Bound) -> Batch:
        """Return the values of all discrete actions, along axis 1."""
        f, params, state = critic
        outputs, _ = f._pipeline.evaluate(params, state, self.key(), self.S_next)
        check_rows("S_next", self.batch, outputs)
        return per_action(lambda rows: self.head.adopt(rows, f._head), outputs)

    def expected(self, all_values: Batch) -> jax.Array:
        """Turn the result of :meth:`all_values` into expected returns of shape ``(B, n)``."""
        return per_action(self.head.value, all_values)

    def dist_params(self, policy: Bound) -> PyTree:
        pi, params, state = policy
        output, _ = pi._pipeline_for_learners.evaluate(params, state, self.key(), self.S_next)
        return check_rows("S_next", self.batch, output)

    def mode(self, policy: Bound) -> Batch:
        """Return a policy's most likely actions, or a controller's greedy ones."""
        if isinstance(policy.f, Controller):
            return self.act(policy, greedy=True)
        return policy.f._head.mode(self.dist_params(policy), self.key())

    def act(self, controller: Bound, greedy: bool) -> Batch:
        return controllers.act(*controller, self.key(), self.S_next, greedy)

    def back_up(self, values: Batch, bonus: jax.Array | None = None) -> Batch:
        """Return the target ``Rn + In * (values + bonus)``."""
        Rn, In = self.batch.Rn, self.batch.In
        shift = Rn if bonus is None else Rn + jnp.where(In == 0, 0, In * bonus)
        return self.head.backup(values, In, shift)
