import pickle
import re
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import data_equivalence

from coaxlike import wrappers
from tests.wrappers.stubs import Counter


def push(s):
    return np.ones(1, np.float32)


def meta_policy(env):
    return wrappers.MetaPolicyEnv(env, push)


RECORDED = [
    wrappers.TrainMonitor,
    wrappers.BoxActionsToReals,
    partial(wrappers.BoxActionsToDiscrete, num_bins=3),
    partial(wrappers.FrameStacking, num_frames=2),
]
every_wrapper = pytest.mark.parametrize("wrap", [*RECORDED, meta_policy])


def counter():
    return Counter(action_space=Box(-1, 1, (1,)))


@every_wrapper
def test_seed_and_options_reach_the_environment(wrap):
    env = wrap(counter())
    env.reset(seed=3, options={"x": 1})
    assert env.unwrapped.resets == [(3, {"x": 1})]


@every_wrapper
def test_inner_attributes_are_read_and_set_where_they_live(wrap):
    env = wrap(gymnasium.make("Pendulum-v1"))
    assert env.g == 10
    env.set_wrapper_attr("g", 1.6)
    assert env.unwrapped.g == env.g == 1.6
    assert not env.set_wrapper_attr("wind", 1, force=False)
    assert not hasattr(env, "wind")
    assert env.set_wrapper_attr("wind", 1) and env.set_wrapper_attr("wind", 2, force=False)
    assert env.wind == 2


@every_wrapper
def test_a_monitor_inside_stays_reachable(wrap):
    monitor = wrappers.TrainMonitor(counter())
    foreign = gymnasium.wrappers.TimeLimit(monitor, 9)
    env = wrap(wrappers.FrameStacking(foreign, 1))
    foreign.get_wrapper_attr("record_metrics")({"a": 1})
    assert monitor.get_metrics() == {"a": 1}
    env.reset()
    env.record_metrics({"b": 2})
    assert (env.T, env.get_metrics()) == (1, {"b": 2})


@every_wrapper
def test_a_pickled_wrapper_goes_on_as_the_original_does(wrap):
    env = wrap(gymnasium.make("Pendulum-v1"))
    env.reset(seed=0)
    env.action_space.seed(0)
    action = env.action_space.sample()
    env.step(action)
    assert set(re.findall(rb"coaxlike\.[\w.]+", pickle.dumps(env))) == {b"coaxlike.wrappers"}
    assert data_equivalence(pickle.loads(pickle.dumps(env)).step(action), env.step(action))


@pytest.mark.parametrize("wrap", RECORDED)
def test_the_spec_makes_the_same_stack_again(wrap):
    env = wrap(gymnasium.make("Pendulum-v1"))
    again = gymnasium.make(env.spec)
    assert (str(again), again.action_space) == (str(env), env.action_space)


@pytest.mark.filterwarnings("ignore:.*render")
@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", None])
def test_rendering_without_a_mode_does_nothing(name):
    env = wrappers.TrainMonitor(gymnasium.make(name) if name else Counter())
    env.reset()
    assert env.render() is None


def test_a_failure_to_render_in_a_chosen_mode_is_not_hidden():
    env = wrappers.TrainMonitor(Counter())
    env.unwrapped.render_mode = "human"
    with pytest.raises(NotImplementedError):
        env.render()
