"""The mixers of VDN and QMIX, which give a team one action value."""

from collections.abc import Mapping
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Space

from coaxlike.approximators.composition.axes import leading_axes
from coaxlike.approximators.network import Network
from coaxlike.core.component import Component
from coaxlike.core.methods import compiled
from coaxlike.envs.teams.spaces import newest, team_names
from coaxlike.layers.mixing import qmix_network
from coaxlike.ops.arrays.arguments import as_array, as_count
from coaxlike.ops.spaces.members import safe_sample, space_of
from coaxlike.ops.spaces.preprocessing import ObservationPreprocessor
from coaxlike.ops.values.mixing import vdn
from coaxlike.typing import Array, ArrayLike, Batch, HasSpaces, Seed


class VDNMixer(Component):
    """Gives a team the sum of the values of its agents that are alive (Sunehag et al., 2018).

    It is called as a :class:`QMixer` is. It has no weights, so it is its own target network, and a
    learner takes it in ``fixed``.

    Args:
        env: A team's environment.

    >>> from types import SimpleNamespace
    >>> from gymnasium.spaces import Dict
    >>> from coaxlike.envs import AgentIds
    >>> mixer = VDNMixer(SimpleNamespace(observation_space=Dict(agent=AgentIds(2))))
    >>> mixer([[1.0, 2.0]], {"agent": [[0, 1]]}).tolist()
    [3.0]
    """

    def __init__(self, env: HasSpaces) -> None:
        self.num_agents = len(team_names(space_of(env, "observation"), "VDNMixer"))

    def __call__(self, Q: ArrayLike, S: Batch) -> jax.Array:
        """Return the team's values. The arguments are those of :meth:`QMixer.__call__`."""
        Q, alive = _checked(Q, S, self.num_agents)
        return vdn(Q, alive=alive)


class QMixer(Network):
    """Mixes the values of a team's agents by :func:`~coaxlike.ops.qmix` (Rashid et al., 2018).

    Hypernetworks compute the weights of the mixing from the game's global state. Train it with the
    agents' networks in one :class:`~coaxlike.learners.Learner`, and :meth:`copy` it for a target.

    Unlike in the paper, the outputs for ``W1``, ``b1`` and ``W2`` are scaled by 0.1, so that they
    start small and change slowly. The mixer can represent the same functions.

    Args:
        env: A team's environment, whose observations have a ``"state"``.
        units: The width of the mixing network.
        hyper_units: The width of the hypernetworks that give its two matrices.
        random_seed: As for :class:`V`.

    >>> import numpy as np
    >>> from types import SimpleNamespace
    >>> from gymnasium.spaces import Box, Dict
    >>> from coaxlike.envs import AgentIds
    >>> space = Dict(agent=AgentIds(2), state=Box(0, 1, (1,)))
    >>> mixer = QMixer(SimpleNamespace(observation_space=space), random_seed=0)
    >>> S = {"agent": np.array([[0, 1]]), "state": np.ones((1, 1))}
    >>> bool(mixer(np.array([[1.0, 3.0]]), S) > mixer(np.array([[1.0, 2.0]]), S))
    True
    """

    def __init__(
        self, env: HasSpaces, *, units: int = 32, hyper_units: int = 64, random_seed: Seed = None
    ) -> None:
        space = space_of(env, "observation")
        self.num_agents, frame = len(team_names(space, "QMixer")), newest(space)
        if "state" not in frame.spaces:
            raise ValueError(f"QMixer needs an observation with a 'state', got {list(frame)}")
        self._state_space: Space = frame["state"]
        self._preprocessor = ObservationPreprocessor(self._state_space)
        units, hyper_units = as_count(units, "units"), as_count(hyper_units, "hyper_units")
        network = partial(qmix_network, units=units, hyper_units=hyper_units)
        Q = np.zeros((1, self.num_agents), np.float32)
        state = self._features(safe_sample(self._state_space, 0))
        super().__init__(network, Q, state, Q == 0, random_seed=random_seed)

    def __call__(self, Q: ArrayLike, S: Batch) -> jax.Array:  # type: ignore[override]
        """Return the team's values, of shape ``(...)``.

        Args:
            Q: The value of each agent's chosen action, of shape ``(..., num_agents)``.
            S: The games' observations, with the leading axes ``(...)``. An agent that is not
                ``"alive"`` there has no part in the result.
        """
        Q, alive = _checked(Q, S, self.num_agents)
        return self._mix(Q, newest(S)["state"], alive)

    @compiled
    def _mix(self, Q: Array, state: Batch, alive: Array) -> jax.Array:
        lead, rows = Q.shape[:-1], (-1, self.num_agents)
        if leading_axes(self._state_space, state) != lead:
            raise ValueError(
                f"the state must have the leading axes {lead} of the games, and then the shape of "
                f"{self._state_space}, got {jax.tree.map(jnp.shape, state)}"
            )
        inputs = Q.reshape(rows), self._features(state), alive.reshape(rows)
        return super().__call__(*inputs).reshape(lead)

    def _features(self, state: Batch) -> jax.Array:
        leaves = jax.tree.leaves(self._preprocessor(None, state))
        return jnp.hstack([x.reshape(len(x), -1).astype(jnp.float32) for x in leaves])


def _checked(Q: ArrayLike, S: Batch, num_agents: int) -> tuple[Array, Array]:
    """Check the arguments of a mixer, and return ``Q`` and which agents are alive."""
    Q, frame = as_array(Q, "Q"), newest(S)
    if not isinstance(frame, Mapping) or "agent" not in frame:
        raise TypeError(f"S must be the games' whole observations, got {type(frame).__name__}")
    shape = np.shape(frame["agent"])
    if Q.shape != shape or shape[-1:] != (num_agents,):
        hint = " Pick the chosen actions by ops.take_actions." * (Q.shape[:-1] == shape)
        raise ValueError(
            f"a mixer needs one value for each of the {num_agents} agents of each game. Got Q of "
            f"shape {Q.shape}, for agents of shape {shape}.{hint}"
        )
    return Q, as_array(frame.get("alive", np.ones(shape, bool)), "alive")
