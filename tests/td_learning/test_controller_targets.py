"""A Controller as the policy that gives a TD learner's next actions."""

from types import SimpleNamespace

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box

import coaxlike as cl
from coaxlike import td_learning as td
from tests.small import SPACES, make_q, rows

ENV = SimpleNamespace(observation_space=SPACES.observation_space, action_space=Box(-99, 99, (1,)))
BATCH = rows([1, 1], A=np.zeros((2, 1), "f"), S_next=np.float32([[2], [4]]), In=np.float32([1, 1]))
KEY = jax.random.key(0)


def critic(S, A, is_training):
    return hk.get_parameter("w", (), init=jnp.ones) * A[:, 0]


def choose(nets, key, S, carry, greedy):
    noise = 0 if greedy else nets.bonus + jax.random.uniform(key, S.shape)
    return nets.actor(S) + noise, None, {}


def parts():
    q = cl.Q(critic, ENV, action_preprocessor=lambda rng, A: jnp.reshape(A, (-1, 1)), random_seed=0)
    actor = cl.Network(lambda S: hk.get_parameter("w", (), init=jnp.ones) * S, BATCH.S)
    return q, cl.Controller(choose, {"actor": actor, "bonus": 10.0}, ENV, random_seed=0)


def targets(learner, params=None):
    params = learner.target_params if params is None else params
    return learner.target_func(params, learner.target_function_state, KEY, BATCH).tolist()


@pytest.mark.parametrize(
    "make",
    [
        td.QLearning,
        td.DoubleQLearning,
        lambda q, pi: td.ClippedDoubleQLearning(q, [pi], [q, q.copy()]),
    ],
    ids=["plain", "double", "clipped"],
)
def test_the_target_values_the_greedy_action_under_the_present_weights(make):
    q, pi = parts()
    learner = make(q, pi)
    assert targets(learner) == [3, 5]
    old, pi.networks.actor.params = learner.target_params, {"~": {"w": jnp.float32(3)}}
    assert targets(learner) == [7, 13] and targets(learner, old) == [3, 5]


def test_the_soft_learner_draws_new_actions_in_each_compiled_update():
    q, pi = parts()
    options = {"optimizer": optax.sgd(0.1), "raw_td_error": True}
    agent = cl.Agent(it=td.SoftClippedDoubleQLearning(q, [pi], [q, q.copy()], **options))
    errors = agent.repeat(lambda agent: agent.it.update(BATCH, True)[1], 3)
    noise = errors - np.array([[13, 15]])
    assert ((noise > 0) & (noise < 1)).all() and len(np.unique(noise)) == 6


def test_whatever_needs_probabilities_or_a_carry_refuses_it():
    q, pi = parts()
    with pytest.raises(TypeError, match="a temperature needs the probabilities"):
        td.SoftClippedDoubleQLearning(q, [pi], [q, q], temperature=0.1)
    learner = td.SoftClippedDoubleQLearning(q, [pi], [q, q])
    learner.temperature = 0.1
    with pytest.raises(TypeError, match="a temperature needs the probabilities"):
        learner.update(BATCH)

    def stay(nets, key, S, carry, greedy):
        return jnp.zeros(len(S), int), carry, {}

    with pytest.raises(TypeError, match="ExpectedSarsa needs the probabilities"):
        td.ExpectedSarsa(make_q(), cl.Controller(stay, {}, SPACES))
    with pytest.raises(TypeError, match="without a carry"):
        td.QLearning(q, cl.Controller(stay, {}, SPACES, initial_carry=jnp.zeros))
    with pytest.raises(ValueError, match="must have the actions"):
        td.QLearning(q, cl.Controller(stay, {}, SPACES))
