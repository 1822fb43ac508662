"""Stacks the spaces and the values of agents that may differ, in NumPy or in JAX."""

from collections.abc import Hashable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space

from coaxlike._base.public import stored
from coaxlike.envs.masks import ActionMask, mask_shape
from coaxlike.envs.teams.spaces import AgentIds, repeated
from coaxlike.ops.spaces.members import check_space, map_space
from coaxlike.typing import Action, Array, ArrayLike, Observation

_DISCRETE = Discrete | MultiDiscrete


@stored
class Roster:
    """The agents of a game, with the spaces of the whole game that follow from theirs.

    Args:
        observations: Each agent's observation space, by name.
        actions: Each agent's action space, by name.
        state: The space of the global state. Without one, the state is all the observations.
    """

    def __init__(
        self,
        observations: Mapping[Hashable, Space],
        actions: Mapping[Hashable, Space],
        state: Space | None,
    ) -> None:
        ids = AgentIds(observations)
        self.names, self._state = ids.names, state
        self._observations = tuple(observations.values())
        self._actions = tuple(actions[name] for name in self.names)
        for space in (*self._observations, *self._actions, *[state] * (state is not None)):
            check_space(space)  # type: ignore[arg-type]
        self._are_alike = _are_equal(self._observations)
        self._are_boxes = _are_boxes(self._observations)
        self.action_space = _joint_actions(self.names, self._actions)
        parts = {"agent": ids, "alive": MultiBinary(len(self.names))}
        parts |= {"observation": self._seen(), "state": self._joined() if state is None else state}
        self._allowed = None
        if isinstance(self._actions[0], _DISCRETE):
            parts["action_mask"] = ActionMask(shape := mask_shape(self.action_space))
            self._allowed = np.arange(shape[-1]) < self.action_space.nvec[..., None]  # type: ignore[index]
        self.observation_space = Dict(parts)

    def _seen(self) -> Space:
        spaces = self._observations
        if self._are_alike:
            return repeated(spaces[0], len(spaces))
        if self._are_boxes:
            return _padded_box(spaces)
        return Box(-np.inf, np.inf, (len(spaces), max(map(_flat_size, spaces))))

    def _joined(self) -> Box:
        shape = (sum(map(_flat_size, self._observations)),)
        are_bytes = all(space.dtype == np.uint8 for space in self._observations)
        return Box(0, 255, shape, np.uint8) if are_bytes else Box(-np.inf, np.inf, shape)

    def observe(
        self,
        xp: ModuleType,
        observations: Sequence[Observation],
        masks: Sequence[Any] | None,
        alive: Array,
        state: Observation,
    ) -> Observation:
        """Return the game's observation, given those of the agents in order.

        An agent's item of ``masks`` is ``None`` if it may take all its actions.
        """
        pairs = list(zip(self._observations, observations, strict=True))
        if self._are_alike:
            seen = map_space(lambda _, *xs: xp.stack(xs), pairs[0][0], *observations)
        else:
            rows = [xp.asarray(s) if self._are_boxes else _flat(xp, x, s) for x, s in pairs]
            seen = _stacked(xp, rows, self.observation_space["observation"])
        if self._state is None and self._are_alike and self._are_boxes:
            state = seen.ravel()  # from their pieces, XLA would compute the observations twice
        elif self._state is None:
            dtype = self.observation_space["state"].dtype
            state = xp.concatenate([_flat(xp, *pair, dtype) for pair in pairs])
        ids = np.arange(len(pairs), dtype=np.int32)
        s = {"agent": ids, "alive": alive, "observation": seen, "state": state}
        return s if self._allowed is None else {**s, "action_mask": self._mask(xp, masks)}

    def _mask(self, xp: ModuleType, masks: Sequence[Any] | None) -> Array:
        allowed: Any = self._allowed
        if masks is None:
            return allowed

        def one(name: Hashable, space: Any, given: Any, default: Array) -> Array:
            if given is None:
                return default
            sizes = _sizes(space)
            rows = [given] if isinstance(space, Discrete) else list(given)
            shapes = [np.shape(row) for row in rows]
            if sizes.ndim > 1 or shapes != [(n,) for n in sizes.ravel()]:
                raise ValueError(
                    f"the action mask of {name!r} does not fit its {space}: got the shapes {shapes}"
                )
            rows = [_padded(xp, xp.asarray(row) != 0, default.shape[-1:]) for row in rows]
            return rows[0] if sizes.ndim == 0 else _padded(xp, xp.stack(rows), default.shape)

        each = zip(self.names, self._actions, masks, allowed, strict=True)
        mask = xp.stack([one(*parts) for parts in each])
        # With no action at all, a policy would give NaN. So such an agent may take its first.
        is_first = np.broadcast_to(np.arange(mask.shape[-1]) == 0, mask.shape)
        return mask | (is_first & ~mask.any(axis=-1, keepdims=True))

    def actions(self, xp: ModuleType, action: Action) -> dict[Hashable, Action]:
        """Split the game's action into each agent's own, without the padding."""

        def own(i: int, space: Any) -> Action:
            if not isinstance(space, Box | _DISCRETE):
                return map_space(lambda _, x: x[i], space, action)
            a = action[i][tuple(map(slice, space.shape or ()))]
            if isinstance(space, _DISCRETE):
                return a + np.asarray(space.start, a.dtype)
            joint: Any = self.action_space
            # A policy that all agents share knows only the widest bounds.
            is_narrower = (joint.low != joint.low[:1]).any() or (joint.high != joint.high[:1]).any()
            return xp.clip(a, space.low, space.high).astype(a.dtype) if is_narrower else a

        pairs = enumerate(zip(self.names, self._actions, strict=True))
        return {name: own(i, space) for i, (name, space) in pairs}


def _are_equal(spaces: Sequence[Space]) -> bool:
    return all(space == spaces[0] for space in spaces)


def _are_boxes(spaces: Sequence[Any]) -> bool:
    return all(isinstance(x, Box) for x in spaces) and len({len(x.shape) for x in spaces}) == 1


def _joint_actions(names: Sequence[Hashable], spaces: Sequence[Any]) -> Any:
    """Return the space of all agents' actions, in which each agent's discrete ones count from 0."""
    if _are_boxes(spaces):
        return _padded_box(spaces)
    if all(isinstance(x, _DISCRETE) for x in spaces) and len({len(x.shape) for x in spaces}) == 1:
        shape = _largest(spaces)
        return MultiDiscrete(np.stack([_padded(np, _sizes(x), shape).clip(1) for x in spaces]))
    if _are_equal(spaces):
        return repeated(spaces[0], len(spaces))
    given = dict(zip(names, spaces, strict=True))
    raise TypeError(
        "the agents' action spaces may differ in size, but must be of one kind: all Discrete, all "
        f"MultiDiscrete, or all Boxes with as many axes. Got {given}."
    )


def _sizes(space: Discrete | MultiDiscrete) -> np.ndarray:
    return np.asarray(space.n if isinstance(space, Discrete) else space.nvec, np.int64)


def _largest(spaces: Sequence[Any]) -> tuple[int, ...]:
    return tuple(map(max, zip(*(space.shape for space in spaces), strict=True)))


def _padded_box(spaces: Sequence[Any]) -> Box:
    shape, dtype = _largest(spaces), np.result_type(*(space.dtype for space in spaces))
    low, high = (
        np.stack([_padded(np, getattr(space, bound), shape) for space in spaces]).astype(dtype)
        for bound in ("low", "high")
    )
    return Box(low, high, dtype=dtype.type)


def _padded(xp: ModuleType, x: Array, shape: tuple[int, ...]) -> Array:
    """Add zeros at the end of each axis."""
    widths = [(0, wanted - n) for n, wanted in zip(x.shape, shape, strict=True)]
    return x if x.shape == shape else xp.pad(x, widths)


def _stacked(xp: ModuleType, rows: Sequence[Array], space: Any) -> Array:
    return xp.stack([_padded(xp, row.astype(space.dtype), space.shape[1:]) for row in rows])


def _flat_size(space: Space) -> int:
    return len(_flat(np, space, map_space(lambda part: np.zeros(part.shape), space)))


def _flat(xp: ModuleType, space: Space, member: Observation, dtype: Any = np.float32) -> Array:
    """Return a member of a space as one vector, in which categories are one-hot."""
    pieces = []

    def add(part: Any, given: ArrayLike) -> None:
        x = xp.ravel(xp.asarray(given))
        if not isinstance(part, _DISCRETE):
            return pieces.append(x)
        for i, pair in enumerate(zip(np.ravel(part.start), _sizes(part).ravel(), strict=True)):
            pieces.append(x[i] == np.arange(pair[0], sum(pair)))

    map_space(add, space, member)
    return xp.concatenate([piece.astype(dtype) for piece in pieces])
