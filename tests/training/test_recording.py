"""``training.record`` stores the steps that a policy takes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box

import coaxlike as cl
from coaxlike import envs
from coaxlike.errors import TraceError
from coaxlike.experience_replay import SequenceBuffer
from coaxlike.training import record
from tests.counting import count_dispatches
from tests.envs.teams.games import Relay


class Walk(envs.Dynamics):
    """Starts at 1 and moves by the action, which is also the reward, for three steps."""

    observation_space, action_space, max_episode_steps = Box(-99, 99, ()), Box(-99, 99, ()), 3

    def reset(self, key):
        return jnp.ones(()), jnp.ones(())

    def step(self, key, state, action):
        return state + action, state + action, action, False


def make_buffer(env, num_steps, on_device=True):
    buffer = SequenceBuffer(num_steps * env.num_envs, random_seed=0)
    return buffer.allocate(env) if on_device else buffer


def steps_of(buffer, num_steps, *fields):
    """Some fields of all the steps of one of the environments."""
    steps = buffer.sample_sequences(1, num_steps)
    return [getattr(steps, field)[:, 0].tolist() for field in fields]


def noisy(nets, key, S, count, greedy):
    """Takes the number of the step in its episode, with noise unless it is greedy."""
    return count + (0 if greedy else jax.random.uniform(key, S.shape)), count + 1, {}


def controller(env, seed=0):
    return cl.Controller(noisy, {}, env, initial_carry=jnp.zeros, random_seed=seed)


@pytest.mark.parametrize("on_device", [False, True])
def test_a_function_runs_in_python_at_each_step(on_device):
    env, factors = envs.make(Walk(), 2, seed=0), iter([1, 2, 3, 4])
    buffer = make_buffer(env, 4, on_device)
    record(lambda S: np.asarray(S) * next(factors), env, buffer, 4)
    S, A, S_next, truncated = steps_of(buffer, 4, "S", "A", "S_next", "truncated")
    assert (S, A, S_next) == ([1, 2, 6, 1], [1, 4, 18, 4], [2, 6, 24, 5])
    assert truncated == [False, False, True, False]
    assert buffer.episode_returns().tolist() == [23, 23]


def test_two_compiled_calls_record_what_one_python_loop_does():
    def parts(on_device):
        env = envs.make(Walk(), 1, seed=0)
        return controller(env), env, make_buffer(env, 4, on_device)

    record(*(in_python := parts(False)), 4)
    record(*(compiled := parts(True)), 1)
    with count_dispatches() as dispatches:
        record(*compiled, 3)
    assert dispatches() == 1
    [A] = steps_of(compiled[2], 4, "A")
    assert steps_of(in_python[2], 4, "A") == [A]
    assert np.floor(A).tolist() == [0, 1, 2, 0] and len(set(np.round(A, 4) % 1)) == 4


def test_a_greedy_policy_sees_normalised_observations_and_the_buffer_gets_raw_ones():
    def func(nets, key, S, carry, greedy):
        return S if greedy else 0 * S, carry, {}

    env = envs.make(Walk(), 1, seed=0)
    normalizer = cl.normalizers.ObservationNormalizer(env)
    normalizer(np.float32([-3, 1]))  # a mean of -1 and a deviation of 2
    record(cl.Controller(func, {}, normalizer), env, buffer := make_buffer(env, 2), 2, greedy=True)
    np.testing.assert_allclose(steps_of(buffer, 2, "S", "A"), [[1, 2], [1, 1.5]], rtol=1e-3)
    np.testing.assert_allclose(normalizer.normalize(np.float32([3])), [2], rtol=1e-3)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_gymnasium_environment(compiled):
    env = envs.from_gymnasium("MountainCar-v0", num_envs=2, seed=0, compiled=compiled)
    record(cl.RandomPolicy(env, random_seed=0), env, buffer := make_buffer(env, 5), 5)
    assert buffer.size == 10 and steps_of(buffer, 5, "R") == [[-1] * 5]


def test_each_member_of_a_sweep_records_what_it_would_alone():
    def actions(seed, policy=None):
        env = envs.make(Walk(), 1, seed=0)
        record(policy or controller(env, seed), env, buffer := make_buffer(env, 2), 2)
        return buffer.sample_sequences(1, 2).A

    swept = jax.jit(jax.vmap(actions))(np.arange(2))
    np.testing.assert_allclose(swept[1], actions(1), rtol=1e-6)
    assert (swept[0] != swept[1]).all()
    with pytest.raises(TraceError, match="Controller"):
        jax.eval_shape(lambda seed: actions(seed, lambda S: S), 0)


def test_bad_arguments_change_nothing():
    env = envs.make(Walk(), 2, seed=0)
    pi, buffer = controller(env), make_buffer(env, 4)
    for arguments, error, message in [
        ((3, env, buffer, 1), TypeError, "policy must be"),
        ((pi, "Pendulum-v1", buffer, 1), TypeError, "envs.make"),
        ((pi, env, cl.experience_replay.SimpleReplayBuffer(9), 1), TypeError, "SequenceBuffer"),
        ((pi, env, buffer, 0), ValueError, "num_steps"),
        ((lambda S: np.ones(3), env, buffer, 1), ValueError, "shape"),
    ]:
        with pytest.raises(error, match=message):
            record(*arguments)
    assert buffer.size == 0 and env.observation.tolist() == [1, 1]


def test_a_buffer_for_the_agents_of_a_team_gets_the_steps_of_each():
    env = envs.make(Relay(lives=(2, 99), limit=4), seed=0)
    agents = envs.each_agent(env)
    buffer = SequenceBuffer(16, random_seed=0).allocate(agents)
    record(cl.RandomPolicy(agents, random_seed=0), env, buffer, 4)
    assert buffer.episode_returns().tolist() == [2, 4]
