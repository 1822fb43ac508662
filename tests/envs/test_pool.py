"""The pool of starts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import coaxlike as cl
from coaxlike import envs
from coaxlike.core import Number


class Stay(envs.Dynamics):
    """Shows its random start until the action 1 ends the episode."""

    observation_space, action_space = Box(0, 9, ()), Discrete(2)
    low = Number()

    def __init__(self):
        self.low = 0

    def reset(self, key):
        x = self.low + jax.random.uniform(key)
        return x, x

    def step(self, key, x, action):
        return x, x, 0.0, action == 1


def step(agent, A):
    return agent, (agent.env.observation, agent.env.starts, agent.env.step(A))


def starts_under(actions, agent, step=step):
    agent, (S, starts, outcome) = jax.lax.scan(step, agent, np.asarray(actions, int))
    np.testing.assert_array_equal(outcome.S_next, S)
    return S[starts].tolist()


@pytest.fixture(scope="module")
def agent():
    return cl.Agent(env=envs.make(Stay(), 7, seed=0, reset_ratio=4))


@pytest.mark.parametrize(
    "ends",
    [
        lambda t, i: (t % 4 == 3) | (i < 0),  # all at once, as at a time limit
        lambda t, i: (i == 6) | (i == t % 6),  # as many as are drawn, and one in every step
    ],
)
def test_no_start_comes_twice_while_the_pool_keeps_up(agent, ends):
    starts = starts_under(ends(*np.ogrid[:40, :7]), agent)
    assert len(set(starts)) == len(starts) >= 70


def test_a_pool_that_falls_behind_still_draws_its_share_in_each_step(agent):
    assert 2 * 35 <= len(set(starts_under(np.ones((40, 7)), agent))) <= 14 + 2 * 39


def test_unused_starts_are_refreshed_too(agent):
    agent = jax.tree.map(lambda x: x, agent)
    agent.env.dynamics.low = 5
    assert min(starts_under(np.tile(np.arange(40)[:, None] == 4, 7), agent)[7:]) >= 5


def test_a_short_time_limit_lowers_the_ratio():
    env = envs.make(Stay(), 7, seed=0, max_episode_steps=2, reset_ratio=16)
    assert len(set(starts_under(np.zeros((10, 7)), cl.Agent(env=env)))) == 35
    with pytest.raises(ValueError, match="reset_ratio"):
        envs.make(Stay(), reset_ratio=0)


def test_each_device_has_its_own_and_a_checkpoint_holds_it(tmp_path):
    def parallel(agent, A):
        return cl.training.data_parallel(lambda a, t: step(a, jnp.full(2, t)), mesh)(agent, A)

    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "devices")
    agent = cl.Agent(env=envs.make(Stay(), 4, seed=0, reset_ratio=2))
    starts = starts_under([0, 1] * 5, agent, parallel)
    assert len(set(starts)) == 20

    cl.checkpoint.save(tmp_path / "agent.safetensors", agent)
    agent.env.reset(1)
    agent = cl.checkpoint.load(tmp_path / "agent.safetensors", agent)
    assert starts_under([0, 1] * 5, agent, parallel) == starts


def test_the_step_has_no_branch_or_loop_and_draws_only_its_share(agent):
    traced = jax.jit(step).trace(agent, np.zeros(7, int))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert not any(f"stablehlo.{name}" in text for name in ("while", "case", "if"))
    draws = [line for line in str(traced.jaxpr).splitlines() if "= random_bits" in line]
    assert draws and all("u32[2]" in line for line in draws)
