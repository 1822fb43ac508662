"""A policy that is a user's function of networks, a key and a carry."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.checks import Failure, collect_checks, on_failure
from coaxlike._compat import depends_on
from coaxlike.approximators.base import Approximator
from coaxlike.approximators.carries import InitialCarry, checked_carry
from coaxlike.approximators.composition.axes import as_rows, keeping_axes, single
from coaxlike.approximators.composition.nets import FixedParts, check_names, nets_of, only_reading
from coaxlike.approximators.composition.reading import inside_loss
from coaxlike.approximators.composition.rows import check_one_row, first_member, num_rows
from coaxlike.approximators.distributions import choosing
from coaxlike.approximators.memory import Memory
from coaxlike.core.closure_keys import draws_so_far, note_draw
from coaxlike.core.graph import parts_in, walk
from coaxlike.core.methods import compiled
from coaxlike.core.seeding import Seeded
from coaxlike.envs.base import checked_actions
from coaxlike.normalizers import ObservationNormalizer
from coaxlike.ops.sampling import draws
from coaxlike.ops.spaces.members import check_space, safe_sample, space_of
from coaxlike.typing import Action, ArrayLike, Batch, HasSpaces, Key, Observation, PyTree, Seed

#: A call of a controller's function, given its own key and that of its networks.
KeyedCall = Callable[[Key, Key], Any]


class Controller(Memory):
    """A policy that is your own function of networks, such as a flow policy or a planner.

    Args:
        func: A JAX function ``func(nets, key, S, carry, greedy)`` that returns ``(A, carry,
            extras)``. ``nets`` has each of ``networks`` by its name, as in the loss of a
            :class:`~coaxlike.learners.Learner`. ``S`` has one batch axis, and ``greedy`` is a
            Python bool that is true in evaluation. ``extras`` is any pytree with a row for each
            observation, such as ``{}`` or the log-probabilities.
        networks: What the function reads, by name: parts, arrays and numbers. The parts are not
            copied, so their training takes effect at once.
        env: Anything with the two spaces. Its ``num_envs``, or 1, is the carry's number of rows.
            Evaluation and export pass observations through it if it is an
            :class:`~coaxlike.normalizers.ObservationNormalizer`. Otherwise they use the normaliser
            that the networks were built on, unless that is itself one of ``networks``.
        initial_carry: A function from a batch size to the carry with which episodes start.
            Without one, the carry is ``None``.
        random_seed: As for :class:`V`, except that by default it follows from the networks' seed.

    Attributes:
        networks: The parts, as attributes. ``pi.networks.sigma = 0.1`` compiles nothing.
        carry: The carry after the last step, with a row for each environment.

    >>> import coaxlike, jax.numpy as jnp
    >>> def alternate(nets, key, S, count, greedy):
    ...     return count % 2, count + 1, {"count": count}
    >>> env = coaxlike.envs.make("CartPole-v1", num_envs=2)
    >>> pi = Controller(alternate, {}, env, initial_carry=lambda n: jnp.zeros(n, int))
    >>> A, extras = pi.act(env.observation, env.starts)
    >>> pi.act(env.observation, [True, False])[0].tolist()
    [0, 1]
    """

    _normalizer: ObservationNormalizer | None = None
    _links = ("_normalizer",)

    def __init__(
        self,
        func: Callable[[Any, Key, Batch, Batch, bool], tuple[Batch, Batch, PyTree]],
        networks: Mapping[str, Any],
        env: HasSpaces,
        *,
        initial_carry: InitialCarry | None = None,
        random_seed: Seed = None,
    ) -> None:
        if not callable(func):
            raise TypeError(f"func must be a function (nets, key, S, carry, greedy), got {func!r}")
        self.func = func
        self._build(networks, env, initial_carry, random_seed)

    def _build(
        self,
        networks: Mapping[str, Any],
        env: HasSpaces,
        initial_carry: InitialCarry | None,
        random_seed: Seed,
    ) -> None:
        check_names("networks", networks)
        self.networks = FixedParts(**networks)
        self.observation_space = space_of(env, "observation")
        self.action_space = space_of(env, "action")
        check_space(self.observation_space)
        check_space(self.action_space)
        if (normalizer := _normalizer_for(env, networks, self.networks)) is not None:
            self._normalizer = normalizer
        self._has_memory = initial_carry is not None
        if initial_carry is not None:
            self._start_memory(initial_carry, env)

        def try_out(key: Key) -> None:
            with collect_checks(Failure.RAISED):  # only the shapes matter here
                S = as_rows(self.observation_space, safe_sample(self.observation_space, 0))
                carry = self._initial if self._has_memory else None
                self._call(self._decide, S, carry, False, key, key)

        jax.eval_shape(try_out, jax.random.key(0))
        if random_seed is None and (parents := parts_in(self.networks, Seeded)):
            self._seed_from(parents[0], "controller")
        else:
            self._seed(random_seed, "controller")

    def __call__(self, s: Observation) -> Action:
        """Return an action for one environment. Call :meth:`reset` when an episode starts."""
        return first_member(self.action_space, self._act_once(s))

    def reset(self, num_envs: int | None = None) -> None:
        """Set every row of any ``carry`` to the initial carry, with ``num_envs`` rows if given."""
        if self._has_memory:
            super().reset(num_envs)

    @compiled(static=["greedy"])
    @keeping_axes
    def act(
        self, S: Batch, starts: ArrayLike | None = None, *, greedy: bool = False
    ) -> tuple[Batch, PyTree]:
        """Call the function on a batch of observations, keep its carry, and return ``(A, extras)``.

        Args:
            S: The observations.
            starts: With a carry, ``env.starts``: the rows whose carry is restarted first.
            greedy: What the function gets as ``greedy``.
        """
        S = as_rows(self.observation_space, S)
        carry = self._carry_for(starts, num_rows(S)) if self._has_memory else None
        call: KeyedCall = partial(self._call, self._decide, S, carry, bool(greedy))
        call, is_random = self._traced_once(call) if greedy else (call, True)
        if is_random:
            note_draw()
        # A greedy call that draws nothing also works on a controller that a transform closes over.
        key = self._next_key() if is_random or self._is_writable() else self._peek_key()
        (A, carry, extras), states = call(*draws.split(key))
        for part, state in zip(_trained_in(self.networks), states, strict=True):
            if jax.tree.leaves(state):
                part.function_state = state
        if self._has_memory:
            self._keep_carry(carry)
        return A, extras

    @compiled
    def _act_once(self, s: Observation) -> Batch:
        check_one_row(as_rows(self.observation_space, s))
        return self.act(single(self, s), np.zeros(1, bool))[0]

    def _carry_for(self, starts: ArrayLike | None, size: int) -> Batch:
        if starts is None:
            raise TypeError("with a carry, act needs to know where episodes start: pass env.starts")
        return self._restarted_carry(starts, {size})

    def _decide(self, nets: Any, key: Key, S: Batch, carry: Batch, greedy: bool) -> Any:
        return self.func(nets, key, S, carry, greedy)

    def _traced_once(self, call: KeyedCall) -> tuple[KeyedCall, bool]:
        """Trace a call. Return a function that runs that trace, and whether it is random.

        It is random if its actions or its carry are. A network's ties do not count.
        """
        failure, before, example = on_failure(), draws_so_far(), self._peek_key()

        @partial(jax.jit, inline=True)
        def run(key: Key, nets_key: Key) -> Any:
            with collect_checks(failure) as check_results:
                return call(key, nets_key), check_results

        def checked(key: Key, nets_key: Key) -> Any:
            result, check_results = run(key, nets_key)
            check_results.enforce()
            return result

        uses_key = depends_on(lambda key: run(key, example)[0][0][:2], example)
        ensembles = [f for f in parts_in(self.networks, Approximator) if f._num_members]
        return checked, uses_key or draws_so_far() > before or any(f._is_random for f in ensembles)

    def _call(
        self,
        func: Callable[..., Any],
        S: Batch,
        carry: Batch,
        greedy: bool,
        key: Key,
        nets_key: Key,
    ) -> tuple[tuple[Batch, Batch, PyTree], list[PyTree]]:
        """Return the function's checked result, and the states of networks that a loss trains."""
        # The function could change a NumPy array in place.
        copies = jax.tree.map(
            lambda x: jnp.asarray(x) if isinstance(x, np.ndarray) else x, self.networks
        )
        nets, trained = nets_of([copies], nets_key), _trained_in(copies)
        advice = "a Controller only reads its networks. Keep what changes in its carry."
        with (
            choosing(greedy),
            only_reading(nets, trained, "function", advice, may_add=True),
            inside_loss(),
        ):
            result = func(nets, key, S, carry, greedy)
        return self._checked(result, carry, num_rows(S)), [f.function_state for f in trained]

    def _checked(self, result: Any, old: Batch, size: int) -> tuple[Batch, Batch, PyTree]:
        if not (isinstance(result, tuple | list) and len(result) == 3):
            got = jax.tree.map(jnp.shape, result)
            raise TypeError(f"func must return (A, carry, extras), got the shapes {got}")
        A, carry, extras = result
        if old is None and jax.tree.leaves(carry):
            raise TypeError("func returns a carry, so its Controller needs an initial_carry")
        if any(jnp.shape(x)[:1] != (size,) for x in jax.tree.leaves(extras)):
            raise TypeError(
                f"the extras must have a row for each of {size} observations, got the shapes "
                f"{jax.tree.map(jnp.shape, extras)}"
            )
        A = checked_actions(self.action_space, A, size, jnp)
        return A, None if old is None else checked_carry(carry, old), extras


def _trained_in(parts: FixedParts) -> list[Approximator]:
    """List the networks that are in training mode, because a loss is calling the controller."""
    return [f for f in parts_in(parts, Approximator) if getattr(f, "_is_trained", False)]


def _normalizer_for(
    env: HasSpaces, networks: Mapping[str, Any], parts: FixedParts
) -> ObservationNormalizer | None:
    if isinstance(env, ObservationNormalizer):
        return env
    if any(isinstance(x, ObservationNormalizer) for x in jax.tree.leaves(dict(networks))):
        return None  # the function applies it
    linked = (getattr(part, "_normalizer", None) for part in walk([parts])[1])
    found = list({id(x): x for x in linked if x is not None}.values())
    found = [x for x in found if not x._is_snapshot] or found  # a target network may hold a copy
    if len(found) > 1:
        raise ValueError(
            "the networks were built on different normalisers, and the function gets one batch "
            "of observations. Pass the normaliser to apply as env, or put them all in networks "
            "and apply them in the function."
        )
    return found[0] if found else None
