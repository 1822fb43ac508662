import math
import pickle
import random

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st

from coaxlike.wrappers import TrainMonitor
from tests.wrappers.stubs import Counter, play


def test_resets_and_steps_are_counted():
    env = TrainMonitor(Counter())
    assert (env.T, env.ep, env.t, env.G, env.avg_G) == (0, 0, 0, 0, 0)
    assert math.isnan(env.avg_r) and math.isnan(env.dt_ms)
    env.reset()
    env.step(0)
    env.reset()
    info = env.step(0)[-1]
    assert (env.T, env.ep, env.t, env.G, env.avg_r) == (4, 2, 1, 2, 2)
    assert info == {"monitor": {"T": 3, "ep": 2}}
    assert env.unwrapped.info == {}
    env.reset_global()
    assert (env.T, env.ep, env.t, env.G) == (0, 0, 0, 0)


@pytest.mark.parametrize("truncate", [False, True])
def test_avg_G_is_a_plain_mean_and_then_exponential(truncate):
    env = TrainMonitor(Counter(length=1, truncate=truncate), smoothing=2)
    seen = []
    for env.unwrapped.reward in (1, 2, 0, 2):
        play(env)
        seen.append(env.avg_G)
    assert seen == [1, 1.5, 0.75, 1.375]


@pytest.mark.parametrize("make", [np.float32, np.uint8, jnp.bfloat16, lambda r: np.array([r])])
def test_narrow_rewards_add_up_in_double_precision(make):
    env = TrainMonitor(Counter(length=3, reward=make(101)))
    play(env)
    assert type(env.G) is float and env.G == 303


@pytest.mark.parametrize("mode", ["inside", "outside", *AutoresetMode])
def test_episode_statistics_are_exact_however_resets_come_about(mode, caplog):
    if mode == "inside":
        env = TrainMonitor(gymnasium.wrappers.Autoreset(Counter()))
    elif mode == "outside":
        env = gymnasium.wrappers.Autoreset(TrainMonitor(Counter()))
    else:
        env = SyncVectorEnv([lambda: TrainMonitor(Counter())], autoreset_mode=mode)
    env.reset()
    for _ in range(19):
        terminated = env.step([0])[2]
        if mode == AutoresetMode.DISABLED and terminated.any():
            env.reset(options={"reset_mask": terminated})
    assert len(caplog.messages) == 3
    assert all("G: 10,\tavg_r: 2,\tavg_G: 10,\tt: 5," in line for line in caplog.messages)


def test_metrics_are_means_over_the_episode():
    env = TrainMonitor(Counter())
    env.reset()
    for x in (1, np.float32(2), jnp.float32(3), np.array(4.0), np.array([5]), jnp.bfloat16(6)):
        env.record_metrics({"a": x})
    env.record_metrics({"b": True, "c": math.inf})
    assert env.get_metrics() == {"a": 3.5, "b": 1.0, "c": math.inf}
    env.reset()
    assert env.get_metrics() == {}


@pytest.mark.parametrize("bad", [[1], *({"a": 1, "b": x} for x in ("1", None, np.ones(2), {}))])
def test_bad_metrics_are_refused_whole(bad):
    env = TrainMonitor(Counter())
    with pytest.raises(TypeError, match="number"):
        env.record_metrics(bad)
    assert env.get_metrics() == {}


@given(st.lists(st.integers(0, 1000), min_size=1), st.integers(1, 400))
def test_period_is_true_once_for_each_jump_over_a_multiple(jumps, period):
    env = TrainMonitor(Counter())
    for jump in jumps:
        before = env.T
        env.T += jump
        crossed = any(T % period == 0 for T in range(before + 1, env.T + 1))
        assert env.period("job", T_period=period) is crossed
        assert env.period("job", T_period=period) is False


def test_periods_are_kept_by_name_and_fire_once_when_both_are_due():
    env = TrainMonitor(Counter())
    env.T, env.ep = 3, 2
    assert [env.period("a", T_period=2, ep_period=2) for _ in range(2)] == [True, False]
    assert [env.period("b", ep_period=2) for _ in range(2)] == [True, False]
    assert not env.period("c")
    with pytest.raises(ValueError, match="ep_period must be positive"):
        env.period("d", T_period=1, ep_period=0)
    assert env.period("d", T_period=1)


def test_counters_are_a_snapshot_that_survives_a_file(tmp_path):
    env, resumed = TrainMonitor(Counter()), TrainMonitor(Counter())
    play(env)
    env.record_metrics({"a": 1})
    assert env.period("job", T_period=4)
    snapshot = env.get_counters()
    env.save_counters(tmp_path / "new" / "counters.lz4")
    env.record_metrics({"a": 3})
    resumed.load_counters(tmp_path / "new" / "counters.lz4")
    assert resumed.get_counters() == snapshot
    assert (resumed.T, resumed.avg_G, resumed.get_metrics()) == (6, 10, {"a": 1})
    assert not resumed.period("job", T_period=4)
    assert " ".join(snapshot) == (
        "T ep t G avg_G _n_avg_G _ep_starttime _ep_metrics _ep_actions _tensorboard_dir _period"
    )
    with pytest.raises(TypeError, match="keys"):
        resumed.set_counters({"T": 0})
    assert resumed.T == 6


def test_an_assigned_reward_threshold_sticks_to_this_environment_alone():
    env = TrainMonitor(gymnasium.make("CartPole-v1"))
    env.spec.reward_threshold = 7
    for same in (env, pickle.loads(pickle.dumps(env)), gymnasium.Wrapper(env)):
        assert (same.spec.reward_threshold, same.spec.max_episode_steps) == (7, 500)
    assert gymnasium.spec("CartPole-v1").reward_threshold == 475


def test_the_monitor_leaves_the_global_generators_alone(tmp_path):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]

    with TrainMonitor(Counter(length=-1), tmp_path) as env:
        before = states()
        env.reset()
        for _ in range(1100):
            env.step(0)
        assert states() == before
        assert len(env.get_counters()["_ep_actions"]) == 1000


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="smoothing"):
        TrainMonitor(Counter(), smoothing=0)
    with pytest.raises(TypeError, match="nmae"):
        TrainMonitor(Counter(), nmae="run")
    with pytest.raises(TypeError, match=r"single gymnasium\.Env"):
        TrainMonitor(SyncVectorEnv([Counter]))
