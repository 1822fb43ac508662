"""Games that are small enough to solve on paper."""

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Dict, Discrete

from coaxlike import envs
from coaxlike.core import State

NODES, ACTIONS = 8, 7


class Graph(envs.Dynamics):
    """A game of two that is given by tables, so that every such game shares one program."""

    observation_space = Dict(node=Discrete(NODES), player=Discrete(2), ok=envs.ActionMask(ACTIONS))
    action_space = Discrete(ACTIONS)
    tables = State()

    def __init__(self):
        self.tables = tables({})

    def observe(self, node):
        return {"node": node, "player": self._at("player", node), "ok": self._at("ok", node)}

    def reset(self, key):
        return 0, self.observe(0)

    def step(self, key, node, a):
        sign = jnp.where(jnp.arange(2) == self._at("player", node), 1, self._at("other", ()))
        new, rewards = self._at("next", (node, a)), sign * self._at("R", (node, a))
        ends = self._at("terminal", new), self._at("cut", new)
        return new, self.observe(new), rewards, *ends, {}

    def _at(self, name, index):
        return jnp.asarray(self.tables[name])[index]


def tables(moves, second=(), terminal=(), cut=(), other=-1):
    """Describe a game by its legal moves, ``{(node, action): (next node, reward)}``.

    The second player moves at the nodes ``second``. Any other move pays NaN. The player who did
    not move gets ``other`` times the reward.
    """
    R, ok = np.full((NODES, ACTIONS), np.nan, "f"), np.zeros((NODES, ACTIONS), bool)
    successors = np.zeros((NODES, ACTIONS), "i")
    for move, (node, reward) in moves.items():
        successors[move], R[move], ok[move] = node, reward, True
    lists = {"player": second, "terminal": terminal, "cut": cut}
    marks = {name: np.isin(range(NODES), nodes) for name, nodes in lists.items()}
    return {"next": successors, "R": R, "ok": ok, "other": np.float32(other), **marks}


def knowing_nothing(num_actions):
    def predict(nets, S):
        zeros = jnp.zeros(len(S["env_state"]))
        return jnp.zeros((len(zeros), num_actions)), zeros

    return predict
