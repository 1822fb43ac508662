"""A search through a learned model."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnasium.spaces import Dict, Discrete

from coaxlike._base.checks import require
from coaxlike.approximators.composition.nets import Nets
from coaxlike.approximators.composition.rows import num_rows
from coaxlike.ops.spaces.members import space_of
from coaxlike.ops.trees.joining import check_same_shapes
from coaxlike.search.base import Moves, Positions, Search
from coaxlike.search.methods import PUCT, Gumbel
from coaxlike.typing import ArrayLike, Batch, HasSpaces, Key, Scalar, Seed


class ModelStep(NamedTuple):
    """What the ``dynamics`` of a :class:`ModelSearch` returns, if ``(latent, R)`` is not enough.

    Attributes:
        latent: The next latent states.
        R: The reward of the player who moved, of shape ``(B,)``.
        terminated: Whether the episode terminates, or the probability that it does: one for each
            row, or one for all. What follows is discounted by the probability that it goes on.
        turn_passes: In a zero-sum game of two, whether the other player moves next: one bool for
            each row, or one for all. It must be given if the observations have a ``"player"``.

    >>> ModelStep(latent=[[0.5]], R=[1.0], turn_passes=True).terminated
    False
    """

    latent: Batch
    R: ArrayLike
    terminated: ArrayLike = False
    turn_passes: ArrayLike | None = None


class ModelSearch(Search):
    """A policy that searches through a learned model, as MuZero does.

    ``act(S)`` returns the actions and a :class:`SearchResult`. An
    :class:`~coaxlike.envs.ActionMask` in the observations applies to the first move. After that,
    only a logit of ``-inf`` masks an action.

    Args:
        represent: A JAX function ``represent(nets, S)`` that returns latent states: any pytree with
            a row for each observation.
        dynamics: A JAX function ``dynamics(nets, key, latent, A)`` that returns the next latent
            states and the rewards, as a pair or as a :class:`ModelStep`.
        predict: A JAX function ``predict(nets, latent)`` that returns ``(logits, V)``, with the
            shapes ``(B, n)`` and ``(B,)``. In a game, ``V`` is for the player to move.
        networks: What ``nets`` holds, by name, as for a :class:`~coaxlike.Controller`.
        env: Anything with the two spaces, such as a Python environment or a normaliser. The
            actions must be ``Discrete``.

    The other arguments and the attributes are those of :class:`RulesSearch`.

    >>> import jax.numpy as jnp
    >>> from coaxlike import envs
    >>> env = envs.make("CartPole-v1", seed=0)
    >>> pi = ModelSearch(
    ...     lambda nets, S: S,
    ...     lambda nets, key, latent, A: (latent, 2.0 * A),
    ...     lambda nets, latent: (jnp.zeros_like(latent[:, :2]), jnp.zeros_like(latent[:, 0])),
    ...     {}, env, num_simulations=2, gamma=0.9,
    ... )
    >>> A, found = pi.act(env.observation, greedy=True)
    >>> A.tolist(), found.Q.tolist()
    ([1], [[0.0, 2.0]])
    """

    represent: Callable[[Any, Batch], Batch]
    dynamics: Callable[[Any, Key, Batch, jax.Array], Any]
    predict: Callable[[Any, Batch], Any]

    def __init__(
        self,
        represent: Callable[[Any, Batch], Batch],
        dynamics: Callable[[Any, Key, Batch, jax.Array], tuple[Batch, jax.Array] | ModelStep],
        predict: Callable[[Any, Batch], tuple[jax.Array, jax.Array]],
        networks: Mapping[str, Any],
        env: HasSpaces,
        *,
        num_simulations: int,
        gamma: Scalar,
        method: Gumbel | PUCT | None = None,
        max_depth: int | None = None,
        random_seed: Seed = None,
    ) -> None:
        space = space_of(env, "observation")
        player = space.spaces.get("player") if isinstance(space, Dict) else None
        self._has_players = isinstance(player, Discrete) and int(player.n) > 1
        functions: Any = {"represent": represent, "dynamics": dynamics, "predict": predict}
        settings = num_simulations, gamma, method, max_depth, random_seed
        self._build_search(functions, networks, env, *settings)

    def _start(self, nets: Nets, S: Batch) -> Positions:
        latent, size = jax.tree.map(jnp.asarray, self.represent(nets, S)), num_rows(S)
        if any(x.shape[:1] != (size,) for x in jax.tree.leaves(latent)):
            raise TypeError(
                f"represent must return a row for each of {size} observations, got the shapes "
                f"{jax.tree.map(jnp.shape, latent)}"
            )
        return Positions(latent, *self._predicted(self.predict(nets, latent), size))

    def _advance(self, nets: Nets, key: Key, state: Batch, A: jax.Array) -> Moves:
        step = self._checked_step(self.dynamics(nets, key, state, A), state, len(A))
        positions = Positions(
            step.latent, *self._predicted(self.predict(nets, step.latent), len(A))
        )
        R, turn_passes = jnp.asarray(step.R, jnp.float32), jnp.asarray(step.turn_passes, bool)
        ends = jnp.zeros_like(R) + jnp.asarray(step.terminated, jnp.float32)
        fault = jnp.where((ends >= 0) & (ends <= 1), 0, ends)
        return Moves(positions, R, 1 - ends, jnp.asarray(False), turn_passes, fault)

    def _check_moves(self, faults: jax.Array) -> None:
        message = "the terminated from dynamics must be a bool or a probability, got {got}"
        require(faults == 0, ValueError, message, faults)

    def _checked_step(self, step: Any, old: Batch, size: int) -> ModelStep:
        if not isinstance(step, ModelStep):
            if not (isinstance(step, tuple | list) and len(step) == 2):
                raise TypeError(
                    "dynamics must return (latent, R) or a search.ModelStep, got the shapes "
                    f"{jax.tree.map(jnp.shape, step)}"
                )
            step = ModelStep(*step)
        if step.turn_passes is None:
            if self._has_players:
                raise TypeError(
                    "the observations have a 'player', so dynamics must return a search.ModelStep "
                    "with turn_passes: True if turns alternate, or False if one player makes all "
                    "the moves that the model sees, as in envs.against"
                )
            step = step._replace(turn_passes=False)
        if (dtype := jnp.result_type(step.turn_passes)).kind != "b":
            raise TypeError(f"turn_passes must be bools, got {dtype}")
        for name, x in zip(step._fields[1:], step[1:], strict=True):
            if jnp.shape(x) != (size,) and (name == "R" or jnp.ndim(x)):
                raise TypeError(
                    f"the {name} from dynamics must have the shape {(size,)}, got {jnp.shape(x)}"
                )
        name = "the latent from dynamics must be like that from represent: latent"
        check_same_shapes(name, old, step.latent)
        before, after = (
            jax.tree.map(lambda x: jnp.asarray(x).dtype, x) for x in (old, step.latent)
        )
        if before != after:
            raise TypeError(f"{name} has the dtypes {before}, got {after}")
        return step
