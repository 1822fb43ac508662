"""The policy that draws actions uniformly."""

import math
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, MultiDiscrete, Space

from coaxlike.approximators.composition.axes import leading_axes, merged, restored
from coaxlike.approximators.composition.rows import first_member, first_row, unexpected_batch
from coaxlike.core.closure_keys import note_draw
from coaxlike.core.methods import compiled
from coaxlike.core.seeding import Seeded
from coaxlike.envs.masks import has_mask, mask_in
from coaxlike.envs.teams.spaces import with_shared_state
from coaxlike.ops.arrays.batching import common_size
from coaxlike.ops.sampling import draws
from coaxlike.ops.spaces.members import check_space, map_space, space_of
from coaxlike.proba_dists import ProbaDist
from coaxlike.typing import (
    Action,
    Array,
    ArrayLike,
    Batch,
    HasSpaces,
    Key,
    Observation,
    PyTree,
    Seed,
)

_FLAT_LOGVAR = 15.0


class RandomPolicy(Seeded):
    """A policy that draws actions uniformly, from a random stream of its own.

    As in Gymnasium, a dimension of a ``Box`` with one finite bound is drawn from an exponential
    distribution, and one with none from a normal distribution. If the observation holds an
    :class:`~coaxlike.envs.ActionMask`, it draws among the actions that this allows.

    Args:
        env: Anything with an ``action_space``.
        random_seed: As for :class:`V`.

    >>> import gymnasium
    >>> a, logp = RandomPolicy(gymnasium.make("FrozenLake-v1"))(0, return_logp=True)
    >>> a in range(4), round(float(logp), 3)
    (True, -1.386)
    """

    def __init__(self, env: HasSpaces, random_seed: Seed = None) -> None:
        self.action_space = space_of(env, "action")
        check_space(self.action_space)
        space = getattr(env, "single_observation_space", getattr(env, "observation_space", None))
        self._observation_space = space = space if isinstance(space, Space) else None
        is_masked = space is not None and has_mask(space, self.action_space)
        self._masked_space = space if is_masked else None
        self._seed(random_seed, "random policy")

    def __call__(self, s: Observation, return_logp: bool = False) -> Any:
        """Draw one action. With ``return_logp``, return its log-probability or log-density too."""
        mask = self._one_mask(s)
        A, logP = self._draw(1) if mask is None else self._draw_allowed(mask[None])
        a = first_member(self.action_space, A)
        return (a, first_row(logP)) if return_logp else a

    def mode(self, s: Observation) -> Action:
        """Draw an action, since all are equally likely."""
        return self(s)

    def dist_params(self, s: Observation) -> PyTree:
        """Return the parameters of a flat distribution: logits of zero, or a very wide normal."""
        if (mask := self._one_mask(s)) is not None:
            return first_row(_allowing(self.action_space, mask[None]))
        return map_space(_flat_params, self.action_space)

    def act(
        self, S: Batch, starts: ArrayLike | None = None, *, greedy: bool = False
    ) -> tuple[Batch, jax.Array]:
        """Draw an action for each of a batch of observations, and return ``(A, logP)``.

        ``starts`` and ``greedy`` are there because every policy takes them, and have no effect.
        """
        note_draw()
        space = self._observation_space
        S = S if space is None else with_shared_state(space, S)
        if space is not None and len(lead := leading_axes(space, S)) > 1:
            return restored(self._act(merged(space, S, lead)), lead)
        return self._act(S)

    def _act(self, S: Batch) -> tuple[Batch, jax.Array]:
        size, mask = common_size(jax.tree.leaves(S)), self._mask(S, 1)
        return self._draw(size) if mask is None else self._draw_allowed(mask)

    def _one_mask(self, s: Observation) -> Array | None:
        """Return the mask of one observation. Without a mask, ``s`` may be anything but a batch."""
        mask, sizes = self._mask(s, 0), [1]
        if (space := self._observation_space) is not None:
            with suppress(TypeError, ValueError):
                map_space(lambda part, x: sizes.append(_num_members(part, x)), space, s)
        if max(sizes) > 1:
            raise unexpected_batch(max(sizes))
        return mask

    def _mask(self, S: Batch, batch_axes: int) -> Array | None:
        return None if self._masked_space is None else mask_in(self._masked_space, S, batch_axes)

    @compiled
    def _draw_allowed(self, mask: Array) -> tuple[Batch, jax.Array]:
        params = _allowing(self.action_space, mask)
        return ProbaDist(self.action_space)._draw(params, self._next_key())

    @compiled(static=["size"])
    def _draw(self, size: int) -> tuple[Batch, jax.Array]:
        logPs = []

        def draw(space: Space) -> Batch:
            A, logP = _uniform(space, self._next_key(), size)
            logPs.append(logP)
            return A

        return map_space(draw, self.action_space), sum(logPs, jnp.zeros(size))


def _num_members(space: Space, x: Any) -> int:
    """Return the size of a batch of members, or 1 if ``x`` is not such a batch."""
    if space.shape is None:
        return 1
    shape = np.shape(x)
    lead = len(shape) - len(space.shape)
    return math.prod(shape[:lead]) if lead > 0 and shape[lead:] == space.shape else 1


def _allowing(space: Space, mask: Array) -> PyTree:
    """Return the parameters of flat distributions over the actions that masks allow."""
    logits = jnp.where(mask, 0.0, -jnp.inf)
    if not isinstance(space, MultiDiscrete):
        return {"logits": logits}
    logits = logits.reshape(len(logits), space.nvec.size, -1)
    return [{"logits": logits[:, i, :n]} for i, n in enumerate(space.nvec.ravel())]


def _uniform(space: Space, key: Key, size: int) -> tuple[Batch, jax.Array]:
    if not isinstance(space, Box):
        dist = ProbaDist(space)
        return dist._draw(jax.tree.map(lambda x: x.repeat(size, 0), dist.default_priors), key)
    dtype = jax.dtypes.canonicalize_dtype(space.dtype)
    is_whole = dtype.kind != "f"
    below, above = space.bounded_below[None], space.bounded_above[None]
    least, most = space.low[None].astype(np.float64), space.high[None].astype(np.float64)
    low, high = np.where(below, least, 0), np.where(above, most, 0) + is_whole
    U = draws.uniform(key, (size, *space.shape)) + 2.0**-24
    Z, E = jax.scipy.special.ndtri(U), -jnp.log(U)
    kinds = [below & above, below, above]
    A = jnp.select(kinds, [(1 - U) * low + U * high, low + E, high - E], Z)
    log_width = np.log(np.where(high > low, high - low, 1))
    logP = jnp.select(kinds, [-log_width, -E, -E], jax.scipy.stats.norm.logpdf(Z))
    A = jnp.clip(jnp.floor(A) if is_whole else A, least, most)
    return A.astype(dtype), logP.reshape(size, -1).sum(axis=1)


def _flat_params(space: Space) -> PyTree:
    if isinstance(space, Box):
        return {"mu": np.zeros(space.shape), "logvar": np.full(space.shape, _FLAT_LOGVAR)}
    return first_row(ProbaDist(space).default_priors)
