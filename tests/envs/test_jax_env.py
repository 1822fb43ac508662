"""What make adds to any Dynamics: batching, time limits, resets and checks."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text, Tuple
from jax.sharding import Mesh, PartitionSpec

from coaxlike import envs
from coaxlike.core.agent import Agent
from coaxlike.errors import TraceError


class Counter(envs.Dynamics):
    """Counts 100, 1, 2, ... with a reward of 2. Action 6 terminates. All its values are weak."""

    observation_space, action_space, max_episode_steps = Discrete(101), Discrete(2, start=5), 3

    def reset(self, key):
        return 0, 100

    def step(self, key, state, action):
        return state + 1, state + 1, 2, action == 6


def run(env, actions):
    return jax.lax.scan(lambda agent, A: (agent, agent.env.step(A)), Agent(env=env), actions)


def assert_close(a, b):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6), a, b)


def pushes(n):
    return np.ones((12, n), int)  # CartPole falls in about 10


@pytest.fixture(scope="module")
def cartpole():
    env = envs.make("CartPole-v1", 4, seed=3)
    return lambda: copy.copy(env)


def test_episode_boundaries():
    env = envs.make(Counter(), 2, seed=0)
    seen, outcomes = [], []
    for A in [5, 5], [5, 6], [5, 5], [5, 5], [5, 6], [5, 5]:
        seen.append(env.observation)
        outcomes.append(env.step(A))
    got = envs.Outcome(*(np.array(x).T for x in zip(*outcomes, strict=True)))
    assert np.array(seen).T.tolist() == [[100, 1, 2, 100, 1, 2], [100, 1, 100, 1, 2, 100]]
    assert got.S_next.tolist() == [[1, 2, 3, 1, 2, 3], [1, 2, 1, 2, 3, 1]]
    assert got.terminated.tolist() == [[0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 1, 0]]
    assert got.truncated.tolist() == [[0, 0, 1, 0, 0, 1], [0, 0, 0, 0, 1, 0]]
    assert got.episode_length.tolist() == got.S_next.tolist()
    assert got.episode_return.tolist() == (2 * got.S_next).tolist()
    assert got.valid.all() and (got.R == 2).all()
    assert [x.dtype.name for x in got] == [
        "int32",
        "float32",
        "bool",
        "bool",
        "bool",
        "float32",
        "int32",
    ]
    assert env.reset().tolist() == [100, 100]
    assert env.step([5, 5]).episode_length.tolist() == [1, 1]


@pytest.mark.parametrize(("limit", "ends"), [(None, [2]), (2, [1, 3]), (-1, [])])
def test_the_time_limit_can_be_replaced(limit, ends):
    env = envs.make(Counter(), seed=0, max_episode_steps=limit)
    assert np.flatnonzero([env.step([5]).truncated for _ in range(4)]).tolist() == ends


@pytest.mark.parametrize(
    "env",
    ["Acrobot-v1", "CartPole-v1", "FrozenLake-v1", "MountainCar-v0", "Pendulum-v1", Counter()],
)
@pytest.mark.parametrize("x64", [False, True])
def test_a_step_keeps_the_types_of_the_carry(env, x64):
    def check(seed):
        agent = Agent(env=envs.make(env, 3, seed=seed))
        before = jax.tree.map(jax.typeof, jax.tree.leaves(agent)), jax.tree.structure(agent)
        outcome = agent.env.step(np.stack([agent.env.action_space.sample()] * 3))
        assert outcome.R.dtype == outcome.episode_return.dtype == np.float32
        agent.env.step(np.stack([agent.env.action_space.sample()] * 3))
        assert jax.tree.map(jax.typeof, jax.tree.leaves(agent)) == before[0]
        agent.env.reset(seed=1)
        assert jax.tree.map(jax.typeof, jax.tree.leaves(agent)) == before[0]
        assert jax.tree.structure(agent) == before[1]

    with jax.enable_x64(x64):
        jax.eval_shape(check, 0)


def test_eager_equals_scan_and_a_member_equals_a_lone_run(cartpole):
    env = cartpole()
    eager = jax.tree.map(lambda *x: np.stack(x), *(env.step(A) for A in pushes(4)))
    assert eager.terminated.any(axis=0).all()
    sweep = jax.jit(jax.vmap(lambda s: run(envs.make("CartPole-v1", 4, seed=s), pushes(4))))
    agents, members = sweep(jnp.array([2, 3]))
    assert_close(jax.tree.map(lambda x: x[1], members), eager)
    assert_close(agents.env.observation[1], env.observation)
    assert agents.env.num_envs == 4
    assert not np.allclose(members.S_next[0], members.S_next[1])


def test_each_device_steps_its_own_slice(cartpole):
    whole, sizes = cartpole(), []
    fields = [n for n in whole._traced if whole._field(n).per_device and n != "_key"]

    def on_device(values):
        env = cartpole()
        for name, value in zip(fields, values, strict=True):
            setattr(env, name, value)
        env._key = env._key + jax.lax.axis_index("d").astype(jnp.uint32) * 1000
        sizes.append(env.num_envs)
        agent, outcomes = run(env, pushes(1))
        return jax.tree.map(lambda x: x.swapaxes(0, 1), outcomes), agent.env.observation

    spec = PartitionSpec("d")
    sharded = jax.shard_map(
        on_device, mesh=Mesh(jax.devices("cpu"), "d"), in_specs=spec, out_specs=spec
    )
    got, last = jax.jit(sharded)([getattr(whole, name) for name in fields])
    assert sizes == [1]
    for t in range(8):  # until the first reset, whose draws differ
        assert_close(jax.tree.map(lambda x, t=t: np.asarray(x)[:, t], got), whole.step([1] * 4))
    assert len(np.unique(np.asarray(last)[:, 0])) == 4


def test_seeds(cartpole):
    env = cartpole()
    first = np.asarray(env.observation)
    starts = np.array([first, env.reset(), env.reset(), env.reset(seed=4)])
    assert len(np.unique(starts)) == starts.size
    np.testing.assert_array_equal(env.reset(seed=3), first)


def test_a_pickled_env_goes_on_alike_and_names_no_private_module(cartpole):
    env = cartpole()
    env.step([0] * 4)
    stored = pickle.dumps(Agent(a=env, b=env))
    assert b"coaxlike.envs." not in stored
    loaded = pickle.loads(stored)
    assert loaded.a is loaded.b
    for A in pushes(4):
        assert_close(loaded.a.step(A), env.step(A))


def test_a_step_has_no_loop_and_one_hash(cartpole):
    text = jax.jit(lambda a: (a, a.env.step([0] * 4))).lower(Agent(env=cartpole())).as_text()
    assert "while" not in text and text.count("call @encrypt_blocks") == 1


def test_a_constant_of_the_rules_is_traced():
    def spin(g):
        env = envs.make("Pendulum-v1", seed=0, g=g)
        (_, sin, before), outcome = env.observation[0], env.step([[0.0]])
        return (outcome.S_next[0, 2] - before) / sin

    np.testing.assert_allclose(jax.jit(jax.vmap(spin))(jnp.array([2, 10])), [0.15, 0.75], rtol=1e-4)


def test_a_subclass_may_have_helpers_with_the_usual_names():
    class Walk(envs.Dynamics):
        observation_space, action_space = Discrete(3), Discrete(2)
        _move = _step = _advance = _transition = staticmethod(jnp.add)

        def reset(self, key):
            return 0, 0

        def step(self, key, x, action):
            return self._move(x, action), self._move(x, action), 0.0, False

    assert envs.make(Walk(), 2, seed=0).step([0, 1]).S_next.tolist() == [0, 1]


def test_nested_spaces_and_any_distribution():
    class Nested(envs.Dynamics):
        observation_space = Dict([("b", Box(0, 255, (2,), np.uint8)), ("a", Discrete(1000))])
        action_space = Tuple([MultiDiscrete([3, 4]), Box(-1, 1, ())])

        def reset(self, key):
            return {"key": key}, {"b": jnp.zeros(2, int), "a": 0}

        def step(self, key, state, action):
            return state, {"b": action[0], "a": jax.random.poisson(key, 500)}, action[1], False

    env = envs.make(Nested(), 3, seed=0)
    outcome = env.step((np.array([[0, 1], [2, 3], [1, 1]]), np.array([0.5, -1, 1])))
    assert outcome.S_next["b"].dtype == np.uint8
    assert outcome.S_next["b"].tolist() == [[0, 1], [2, 3], [1, 1]]
    assert outcome.R.tolist() == [0.5, -1, 1]
    assert len(set(outcome.S_next["a"].tolist())) > 1


@pytest.mark.parametrize(
    ("A", "message"),
    [(0, r"shape \(4,\)"), ([[0]] * 4, r"got shape \(4, 1\)"), ([0, 1, 2, 0], "got 2")],
)
def test_bad_actions_change_nothing(cartpole, A, message):
    env = cartpole()
    with pytest.raises(ValueError, match=message):
        env.step(np.array(A))
    assert env.observation is cartpole().observation


def test_a_closed_over_env_cannot_step(cartpole):
    env = cartpole()
    with pytest.raises(TraceError, match="Agent"):
        jax.jit(lambda A: env.step(A))(np.zeros(4, int))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reset": lambda *_: 0}, r"Bad.reset must return \(state, observation\)"),
        ({"reset": lambda *_: ("oops", 0)}, "state from Bad.reset must be made of numbers"),
        ({"reset": lambda *_: (0, jnp.zeros(2, int))}, r"observation .* shape \(\), got \(2,\)"),
        ({"reset": lambda *_: (0, 0.5)}, "observation .* dtype int32, got float32"),
        ({"step": lambda *_: (0, 0, 0, False, False)}, "got 5 items"),
        ({"step": lambda *_: (0.5, 0, 0, False)}, "like that from reset.* int32, got float32"),
        ({"step": lambda *_: ((0,), 0, 0, False)}, "like that from reset.* structure"),
        ({"step": lambda *_: (jnp.zeros(2, int), 0, 0, False)}, "like that from reset.* shape"),
        ({"step": lambda *_: (0, 0, jnp.zeros(1), False)}, r"reward .* got \(1,\)"),
        ({"step": lambda *_: (0, 0, False, 1.0)}, "terminated .* bool, got float32"),
        ({"action_space": Text(3)}, "Text spaces are not supported"),
        ({"max_episode_steps": 2.5}, "max_episode_steps must be an int"),
    ],
)
def test_faulty_dynamics_are_refused(change, message):
    with pytest.raises(TypeError, match=message):
        envs.make(type("Bad", (Counter,), change)())


@pytest.mark.parametrize(
    ("env", "options", "error", "message"),
    [
        ("Pong-v5", {}, ValueError, "CartPole-v1.*from_gymnasium"),
        (Counter, {}, TypeError, "instance"),
        (Counter(), {"g": 1}, TypeError, "options go with an id"),
        ("CartPole-v1", {"render_mode": "human"}, TypeError, "no option 'render_mode'.*sutton"),
        ("CartPole-v1", {"num_envs": 0}, ValueError, "num_envs"),
        ("CartPole-v1", {"max_episode_steps": 0}, ValueError, "max_episode_steps"),
        ("CartPole-v1", {"seed": 0.5}, TypeError, "seed"),
        ("FrozenLake-v1", {"map_name": "5x5"}, ValueError, "4x4"),
        ("FrozenLake-v1", {"desc": ["SF", "G"]}, ValueError, "desc"),
        ("FrozenLake-v1", {"desc": ["FF", "FG"]}, ValueError, "desc"),
        ("FrozenLake-v1", {"success_rate": 2}, ValueError, "success_rate"),
        ("FrozenLake-v1", {"reward_schedule": (1, 0)}, ValueError, "reward_schedule"),
    ],
)
def test_bad_arguments_are_refused(env, options, error, message):
    with pytest.raises(error, match=message):
        envs.make(env, **options)
