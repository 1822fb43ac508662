"""All but the last three tests run on a stand-in for dm_control. Those need the real package."""

import sys
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

from coaxlike import Agent
from coaxlike.envs import from_gymnasium
from coaxlike.envs.python.dmc import make_dmc


class StandIn:
    """Ends after three steps: for good in the task "fall", and by its time limit in any other."""

    def __init__(self, domain, task, task_kwargs):
        self.final_discount = 0.0 if task == "fall" else 1.0
        self.task = SimpleNamespace(random=np.random.RandomState(task_kwargs["random"]))
        self.physics = SimpleNamespace(
            render=lambda height, width, camera_id: np.full((height, width, 3), camera_id, np.uint8)
        )

    def observation_spec(self):
        return {"z": np.zeros(()), "a": np.zeros((1, 2))}

    def action_spec(self):
        return SimpleNamespace(shape=(2,), minimum=np.array(-1.0), maximum=np.array([1.0, 2.0]))

    def reset(self):
        self.t = 0
        return SimpleNamespace(observation={"z": self.task.random.rand(), "a": np.zeros((1, 2))})

    def step(self, action):
        self.t += 1
        return SimpleNamespace(
            observation={"z": self.t, "a": action[None]},
            reward=0.5,
            discount=self.final_discount if self.t == 3 else 1.0,
            last=lambda: self.t == 3,
        )


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setitem(sys.modules, "dm_control.suite", SimpleNamespace(load=StandIn))


@pytest.mark.parametrize(
    ("task", "limit", "ending"),
    [("fall", 9, (3, True, False)), ("walk", 9, (3, False, True)), ("walk", 2, (2, False, True))],
)
def test_only_a_true_ending_terminates(stand_in, task, limit, ending):
    env = make_dmc("body", task, max_episode_steps=limit)
    env.reset()
    for _ in range(ending[0]):
        s, r, terminated, truncated, _ = env.step(np.array([-1, 2], np.float32))
    assert (s.tolist(), r, terminated, truncated) == ([ending[0], -1, 2], 0.5, *ending[1:])
    assert s in env.observation_space
    assert env.action_space == Box(-1, np.array([1, 2], np.float32))


@pytest.mark.parametrize(
    ("task", "second"),
    [("fall", (3, 0.5, True, False)), ("walk", (3, 0.5, False, True))],
)
def test_a_repeated_action_sums_its_rewards_and_stops_at_the_end(stand_in, task, second):
    env = make_dmc("body", task, action_repeat=2)
    env.reset()
    steps = [env.step(np.zeros(2, np.float32)) for _ in range(2)]
    assert [(s[0], *rest) for s, *rest, _ in steps] == [(2, 1, False, False), second]
    with pytest.raises(ValueError, match="action_repeat must be at least 1, got 0"):
        make_dmc("body", task, action_repeat=0)


def test_each_call_gets_its_own_seed_and_camera(stand_in):
    for seed in (1, 2):
        env = make_dmc("body", "walk", seed, height=seed, width=4, camera_id=seed)
        assert env.reset()[0][0] == np.float32(np.random.RandomState(seed).rand())
        assert env.reset(seed=7)[0][0] == np.float32(np.random.RandomState(7).rand())
        np.testing.assert_array_equal(env.render(), np.full((seed, 4, 3), seed))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "dm_control.suite", None)
    with pytest.raises(ImportError, match='"dmc" extra'):
        make_dmc("cartpole", "swingup")


def test_the_real_cartpole_swings_until_its_time_limit(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    pytest.importorskip("dm_control.suite", reason='needs the "dmc" extra')
    with make_dmc("cartpole", "swingup", max_episode_steps=2000) as env:
        assert env.reset()[0] in Box(-np.inf, np.inf, (5,))
        endings = [env.step(np.zeros(1, np.float32))[2:4] for _ in range(1000)]
    assert endings == [(False, False)] * 999 + [(False, True)]


def test_the_real_cartpole_takes_the_same_frames_two_at_a_time(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    pytest.importorskip("dm_control.suite")
    plain, paired = (make_dmc("cartpole", "swingup", action_repeat=n) for n in (1, 2))
    plain.reset(), paired.reset()
    for t, a in enumerate(np.random.default_rng(0).uniform(-1, 1, (500, 1)).astype(np.float32)):
        first, second, (s, r, _, truncated, _) = plain.step(a), plain.step(a), paired.step(a)
        assert (s.tolist(), r, truncated) == (second[0].tolist(), first[1] + second[1], t == 499)


def test_the_real_suite_compiles_and_is_swept(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    pytest.importorskip("dm_control.suite")

    def step(agent, _):
        return agent, agent.env.step(np.ones((1, 1)))

    def make(seed, **options):
        task = partial(make_dmc, "cartpole", "swingup", max_episode_steps=3)
        return Agent(env=from_gymnasium(task, seed=seed, **options))

    members = jax.vmap(lambda s: jax.lax.scan(step, make(s, compiled=True), length=5)[1])(
        np.arange(2)
    )
    agent = make(1)
    wanted = jax.tree.map(lambda *xs: np.stack(xs), *(step(agent, t)[1] for t in range(5)))
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x[1], y), members, wanted)
