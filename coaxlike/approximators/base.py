"""The weights of a function approximator, and how it is put together from its parts."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from gymnasium.spaces import Space

from coaxlike._base.checks import is_traced
from coaxlike._compat import varying_axes
from coaxlike.approximators.adapters import calling
from coaxlike.approximators.adapters.interface import Call
from coaxlike.approximators.composition.heads import Head
from coaxlike.approximators.composition.inputs import Inputs, Observations, ObservationsAndActions
from coaxlike.approximators.composition.members import Single, Stack
from coaxlike.approximators.composition.pipeline import Pipeline
from coaxlike.approximators.composition.reading import is_inside_loss
from coaxlike.core.closure_keys import note_draw
from coaxlike.core.fields import State
from coaxlike.core.graph import write_back
from coaxlike.core.methods import compiled
from coaxlike.core.packing import Weights, combined
from coaxlike.core.seeding import Seeded
from coaxlike.envs.teams.spaces import agents_in_game
from coaxlike.normalizers import ObservationNormalizer
from coaxlike.ops.arrays.arguments import as_count, as_float32, checked_number
from coaxlike.ops.sampling import draws
from coaxlike.ops.sampling.keys import as_key, derive
from coaxlike.ops.trees.tracking import blend, is_narrow
from coaxlike.reductions import Reduction
from coaxlike.typing import Array, Batch, HasSpaces, Key, Params, Preprocessor, PyTree, Seed


class Approximator(Seeded):
    """A user's network, with its weights.

    A public class defines ``_head``, and ends its constructor by giving ``_build`` its inputs.

    Attributes:
        params: The weights, as nested dicts of arrays.
        function_state: The arrays that are not trained, such as the statistics of a ``BatchNorm``.
    """

    params: State[Params] = Weights()
    function_state: State[Params] = Weights()
    observation_space: Space
    observation_preprocessor: Preprocessor
    action_space: Space
    action_preprocessor: Preprocessor
    #: 1 or 2 if the inputs include actions.
    _modeltype: int | None = None
    #: The size of an ensemble, which also has a ``_reduction``.
    _num_members: int | None = None
    _reduction: Reduction
    #: The normaliser that observations are meant to have passed through. Evaluation applies it.
    _normalizer: ObservationNormalizer | None = None
    _links = ("_normalizer",)
    #: Whether the output is known to be random even in evaluation mode.
    _is_random = False
    #: An object that only this function and its copies hold. Older dumps have none.
    _lineage: object = None

    def _build(
        self,
        func: calling.Func,
        env: HasSpaces,
        inputs: Inputs,
        random_seed: Seed,
        carry: Sequence[Batch] = (),
        output_in: Callable[[PyTree], Batch] = lambda result: result,
    ) -> None:
        """Check a network against its inputs and the head, and make its weights.

        A recurrent network takes ``carry`` after the inputs, and ``output_in`` finds the output in
        what it returns.
        """
        self._lineage = object()
        with _advising_on_teams(inputs.observation_space):
            inputs = inputs.matching(func, *["carry"] * len(carry), "is_training")
        self.observation_space = inputs.observation_space
        self.observation_preprocessor = inputs.observation_preprocessor
        if isinstance(inputs, ObservationsAndActions):
            self.action_space, self._modeltype = inputs.action_space, inputs.modeltype
            self.action_preprocessor = inputs.action_preprocessor
        if isinstance(env, ObservationNormalizer):
            self._normalizer = env
        example = inputs.example(self._head.row)
        self._seed(random_seed, "approximator")
        self._func = calling.held(func)
        with _advising_on_teams(inputs.observation_space):
            self.params, self.function_state, self._cast = calling.initialize_with_cast(
                func,
                self._initial_key(),
                example.inputs.args[:-1],
                carry,
                lambda result: calling.check_output(output_in(result), example.output),
            )

    @property
    def _inputs(self) -> Inputs:
        observations = self.observation_space, self.observation_preprocessor
        if self._modeltype is None:
            return Observations(*observations)
        actions = self.action_space, self.action_preprocessor
        return ObservationsAndActions(*observations, *actions, self._modeltype)

    @property
    def _head(self) -> Head:
        raise NotImplementedError

    @property
    def _member_head(self) -> Head:
        return self._head

    @property
    def _members(self) -> Single | Stack:
        network = partial(calling.apply, self._func)
        member = Pipeline(self._inputs, network, self._member_head, self._cast)
        if self._num_members is None:
            return Single(member)
        return Stack(member, self._num_members, self._reduction, self._head)

    @property
    def _pipeline(self) -> Pipeline:
        return self._members.reduced

    def _initial_key(self) -> Key:
        return self._for_members(as_key(derive(self._key, "initial")))

    def _for_members(self, key: Key) -> Key:
        return key if self._num_members is None else draws.split(key, self._num_members)

    def _new_weights(self, key: Key) -> tuple[Params, Params]:
        """Draw weights and a state as the constructor did."""
        call = self._example_call()
        return calling.initialize(self._func, self._for_members(key), lambda: call, None)

    def _example_call(self) -> Call:
        """Return the call from which weights are made."""
        features = self._inputs.example(self._head.row).inputs.args[:-1]
        return calling.call_with(features, self._cast, True, self._first_carries)

    def _call_on(self, key: Key, inputs: Sequence[Batch]) -> Call:
        """Return the call in evaluation mode for ``S``, and any ``A`` and carry that follow it."""
        names = ["S", *["A"] * (self._modeltype == 1), *["carry"] * len(self._first_carries)]
        if len(inputs) != len(names):
            raise TypeError(
                f"this {type(self).__name__} takes the inputs ({', '.join(names)}), got "
                f"{len(inputs)} of them"
            )
        given = dict(zip(names, inputs, strict=True))
        key, S, A = self._inputs.preprocess(key, given["S"], given.get("A"), None)
        carry = [given["carry"]] if "carry" in given else []
        return calling.call_with(self._inputs.arguments(key, S, A)[1], self._cast, False, carry)

    @property
    def _first_carries(self) -> list[Batch]:
        """The initial carry of a recurrent network, in a list that is empty for any other."""
        return []

    def _peek_key(self) -> Key:
        # A random output would otherwise be the same in each call.
        if self._is_random and not is_inside_loss():
            note_draw()
            return self._next_key()
        return super()._peek_key()

    def copy(self, deep: bool = False) -> Self:
        """Return a function with the same weights and its own random stream, as a target network.

        Training one never changes the other.

        Args:
            deep: Whether to copy the weights, and the statistics of the normaliser that the
                function was built on. Otherwise ``params`` is at first the same object, and the
                normaliser is shared.
        """
        new = copy.copy(self)
        new._seed_from(self, "copy")
        if self._normalizer is not None and (deep or self._normalizer._is_snapshot):
            new._normalizer = self._normalizer._snapshot()
        if deep:
            new.params = jax.tree.map(jnp.copy, self.params)
            new.function_state = jax.tree.map(jnp.copy, self.function_state)
        return new

    def soft_update(self, other: "Approximator", tau: float | jax.Array) -> None:
        r"""Move the weights and the state towards another function's.

        .. math:: \theta \leftarrow \theta + \tau\,(\theta_\text{other} - \theta)

        ``tau=1`` is an exact copy, and ``tau=0`` changes nothing. Integers, such as a counter in
        the state, are copied. The rounding of 16-bit floats is dithered, so that they follow
        however small ``tau`` is. A deep copy also follows the statistics of the other function's
        normaliser.
        """
        if not isinstance(other, Approximator):
            raise TypeError(f"other must be a {type(self).__name__}, got {type(other).__name__}")
        if not (type(tau) is float and 0 <= tau <= 1):
            tau = checked_number("tau", tau, 0, 1)
        self._guard("params")

        def blended(mine: PyTree, theirs: PyTree) -> PyTree:
            count = self._count_calls() if any(map(is_narrow, jax.tree.leaves(mine))) else None
            return blend(mine, theirs, as_float32(tau), count)

        new = combined(blended, ("params", "function_state"), self, other)
        write_back([self], {(0, name): value for name, value in new.items()})
        mine, theirs = self._normalizer, other._normalizer
        if mine is not None and theirs is not None and mine._is_snapshot:
            mine._follow(theirs, tau)

    @compiled
    def _count_calls(self) -> jax.Array:
        count = jax.random.key_data(self._next_key())[1]  # every device must round alike
        return jax.lax.pmax(count, tuple(axes)) if (axes := varying_axes(count)) else count

    def periodic_update(
        self,
        other: "Approximator",
        step: int | Array,
        period: int,
        *,
        stride: int = 1,
        tau: float = 1.0,
    ) -> None:
        """Call :meth:`soft_update`, by default for an exact copy, once in every ``period`` steps.

        Args:
            step: The number of steps so far. It may be traced.
            period: The number of steps between updates.
            stride: How much ``step`` has grown since the last call, such as the number of
                environments. The update is made whenever a multiple of ``period`` was passed.
        """
        is_due = step % as_count(period, "period") < as_count(stride, "stride")
        if is_traced(is_due):
            self.soft_update(other, jnp.where(is_due, tau, 0.0))
        elif is_due:
            self.soft_update(other, tau)


@contextmanager
def _advising_on_teams(space: Space) -> Iterator[None]:
    """If a network does not fit a team's whole game, say that it may be meant for one agent."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if agents_in_game(space):
            error.add_note(
                "On a team's environment, a network gets whole games and chooses joint actions. "
                "For a network of one agent, pass coaxlike.envs.each_agent(env) as env."
            )
        raise


class ActionApproximator(Approximator):
    """The pure methods of a network of an observation and an action, whichever its type."""

    _modeltype: int
    _inputs: ObservationsAndActions

    @property
    def modeltype(self) -> int:
        """1 if the network takes an action, 2 if it gives an output for each action."""
        return self._modeltype

    @property
    def function(self) -> Callable[..., tuple[Batch, Params]]:
        """:meth:`function_type1` or :meth:`function_type2`, whichever is the network's type."""
        return self.function_type1 if self._modeltype == 1 else self.function_type2

    @compiled(static=["is_training"])
    def function_type1(
        self, params: Params, state: Params, rng: Key, S: Batch, A: Batch, is_training: bool
    ) -> tuple[Batch, Params]:
        """Return the output for preprocessed inputs, and the new state. This is a pure function.

        For a type-2 network ``A`` is one-hot, and weighs the outputs for all actions.
        """
        return self._pipeline.apply(params, state, rng, S, A, is_training)

    @compiled(static=["is_training"])
    def function_type2(
        self, params: Params, state: Params, rng: Key, S: Batch, is_training: bool
    ) -> tuple[Batch, Params]:
        """Return what :meth:`function_type1` does, for all ``n`` actions along axis 1."""
        return self._pipeline.apply(params, state, rng, S, None, is_training)
