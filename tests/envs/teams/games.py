"""Small games for teams, whose returns can be worked out on paper."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete

from coaxlike import envs


class Relay(envs.Dynamics):
    """Each agent gets 1 a step until it terminates, at its item of ``lives``.

    Agent ``i`` observes ``100 * i + t``. The state is a number that is drawn for each game.
    """

    def __init__(self, lives=(2, 99), limit=4):
        self.lives, self.max_episode_steps, n = tuple(lives), limit, len(lives)
        self.action_space = MultiDiscrete([2] * n)
        self.observation_space = Dict(
            agent=envs.AgentIds("ABCD"[:n]),
            alive=MultiBinary(n),
            observation=Box(0, 999, (n, 1)),
            state=Box(0, 99, (1,)),
        )

    def observe(self, t, state):
        ids = np.arange(len(self.lives), dtype=np.int32)
        seen = (100 * ids + t)[:, None]
        return {
            "agent": ids,
            "alive": t < np.array(self.lives),
            "observation": seen,
            "state": state,
        }

    def reset(self, key):
        state = jax.random.uniform(key, (1,))
        return (0, state), self.observe(0, state)

    def step(self, key, game, action):
        (t, state), lives = game, np.array(self.lives)
        valid = t < lives
        info = {"rewards": 1.0 * valid, "terminated": t + 1 == lives, "valid": valid}
        s_next, is_over = self.observe(t + 1, state), t + 1 >= lives.max()
        return (t + 1, state), s_next, valid.mean(), is_over, False, info


class Matrix(Relay):
    """One step, in which two agents share the payoff of their joint action."""

    def __init__(self, payoffs):
        super().__init__((1, 1))
        self.payoffs = payoffs

    def step(self, key, game, action):
        return game, self.observe(1, game[1]), jnp.array(self.payoffs)[action[0], action[1]], True


def features(S):
    return jnp.hstack([S["observation"] / 100, S["agent"]])


def logits(S, is_training):
    return {"logits": hk.Linear(2)(features(S))}


def values(S, is_training):
    return hk.Linear(2)(features(S))


def total(S, carry, is_training):
    """The sum of an agent's observations in this episode."""
    return carry + S["observation"][:, 0], carry + S["observation"][:, 0]


def alternate(S, carry, is_training):
    """A policy whose actions are 0, 1, 0, ... for even agents, and 1, 0, 1, ... for odd ones."""
    action = (carry + S["agent"].argmax(axis=1)) % 2
    return {"logits": 99 * jax.nn.one_hot(action, 2)}, carry + 1


def counting_values(S, carry, is_training):
    output, carry = alternate(S, carry, is_training)
    return output["logits"], carry


def counts(size):
    return jnp.zeros(size, int)


def stacked(steps):
    return jax.tree.map(lambda *xs: np.stack(xs), *steps)


def rollout(env, num_steps):
    """``S, starts, outcome``, with time first. Every action is 0."""
    A = np.zeros((env.num_envs, *env.action_space.shape), int)
    return stacked([(env.observation, env.starts, env.step_by_agent(A)) for _ in range(num_steps)])


def at(tree, t):
    return jax.tree.map(lambda x: x[t], tree)
