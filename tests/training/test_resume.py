"""What a run takes from its folder, and what it says about that."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import coaxlike as cl
from coaxlike import Agent, checkpoint
from coaxlike.core import Component, Number, State
from coaxlike.reward_tracing import NStep
from tests.small import SPACES, device_buffer, held, make_q, make_v, no_warning, rows, run, tick


@pytest.fixture
def train(tmp_path):
    return lambda agent, end, step=tick, **k: run(step, agent, end, checkpoint_dir=tmp_path, **k)


def addresses(buffer):
    arrays = buffer._rows._field("_arrays")._send(buffer._rows, "_arrays")
    return [array.unsafe_buffer_pointer() for array in arrays]


def test_the_objects_that_were_passed_in_are_trained(train):
    def step(agent, t):
        agent.buffer.add(rows(jnp.full(1, t, float)))
        return agent, agent.learner.update(rows([5.0]))

    def make():
        v = make_v()
        return v, Agent(learner=cl.td_learning.SimpleTD(v), buffer=device_buffer(9))

    (v, agent), (unbroken_v, unbroken) = make(), make()
    run(step, unbroken, 4)
    train(make()[1], 2, step)
    buffer = agent.buffer
    with no_warning():
        assert train(agent, 4, step).agent is agent
    assert v([1.0]) == unbroken_v([1.0]) != 1 and held(buffer) == [0, 1, 2, 3]


def test_a_jitted_step_in_a_python_loop_trains_in_place():
    agent = Agent(ticks=0)
    assert run(jax.jit(tick), agent, 3, compiled=False).agent is agent and agent.ticks == 3


def test_a_save_and_a_resume_leave_the_replay_to_be_written_in_place(tmp_path, train):
    buffer = device_buffer(9)
    before = addresses(buffer)
    checkpoint.save(tmp_path / "other", buffer)
    buffer.add(rows([1.0]))
    assert addresses(buffer) == before

    train(Agent(ticks=0, buffer=buffer), 1)
    agent = Agent(ticks=0, buffer=device_buffer(9))
    old = agent.buffer._rows._field("_arrays")._send(agent.buffer._rows, "_arrays")
    train(agent, 1)
    before = addresses(agent.buffer)
    agent.buffer.add(rows([2.0]))
    assert addresses(agent.buffer) == before and all(array.is_deleted() for array in old)
    assert held(agent.buffer) == [1, 2]


def test_a_snapshot_survives_a_resume_in_place(train):
    train(Agent(ticks=0, buffer=device_buffer(9)), 1)
    agent = Agent(ticks=0, buffer=device_buffer(9))
    agent.buffer.add(rows([3.0]))
    snapshot = jax.tree.map(lambda x: x, agent)
    train(agent, 1)
    assert (held(agent.buffer), held(snapshot.buffer)) == ([], [3])


def test_a_folder_that_does_not_fit_changes_nothing(train):
    train(Agent(ticks=0, a=device_buffer(9), b=device_buffer(9)), 1)
    agent = Agent(ticks=0, a=device_buffer(9), b=device_buffer(8))
    agent.a.add(rows([3.0]))
    with pytest.raises(ValueError, match="capacity"):
        train(agent, 2)
    assert (agent.ticks, held(agent.a)) == (0, [3])


def with_settings(gamma=0.9, rate=0.1, n=1, size=8, epsilon=0.5, tag="a"):
    optimizer = optax.inject_hyperparams(optax.sgd)(rate)
    return Agent(
        ticks=0,
        size=size,
        config={"tag": tag},
        pi=cl.EpsilonGreedy(make_q(), epsilon),
        tracer=NStep(n, gamma),
        learner=cl.td_learning.SimpleTD(make_v(), optimizer=optimizer),
    )


def anneal(agent, t):
    agent.pi.epsilon = 0.25
    return tick(agent, t)


def test_changed_settings_are_named_once_and_take_effect(train):
    train(with_settings(), 1, anneal)
    with no_warning():
        train(with_settings(), 2, anneal)
    changes = {"gamma": 0.5, "rate": 0.25, "n": 2, "size": 4, "tag": "b"}
    with pytest.warns(UserWarning) as caught:
        train(with_settings(**changes), 3, anneal)
    [message] = [str(warning.message) for warning in caught]
    for text in "gamma was 0.9, and is now 0.5", "learning_rate", "n was 1", "size", "'b'":
        assert text in message
    with no_warning():
        agent = train(with_settings(**changes), 4, anneal).agent
    rate = cl.hyperparams.read(agent)["learner.optimizer.learning_rate"]
    assert (agent.ticks, agent.tracer.gamma, rate, agent.size) == (4, 0.5, 0.25, 4)


def test_a_number_that_the_steps_change_goes_on_from_the_checkpoint(train):
    train(with_settings(), 1, anneal)
    with pytest.warns(UserWarning, match="epsilon is 1 in the program, but goes on from 0.25"):
        assert train(with_settings(epsilon=1), 2).agent.pi.epsilon == 0.25


@pytest.mark.parametrize("as_seed", [int, jax.random.key, None])
def test_another_seed_is_named_unless_there_was_none(train, as_seed):
    def make(seed):
        v = make_v(as_seed and as_seed(seed))
        return Agent(ticks=0, v=v, other=make_v(v.rng))

    def step(agent, t):
        return tick(agent, t)[0], agent.v.rng

    train(make(0), 2, step)
    with no_warning():
        train(make(0), 4, step)
    with pytest.warns(UserWarning, match="another run.*seed") if as_seed else no_warning():
        assert train(make(1), 6, step).agent.ticks == 6


def test_another_sweep_is_named(train):
    def make(seeds):
        return jax.vmap(lambda seed: Agent(ticks=0, v=make_v(seed)))(jnp.array(seeds))

    train(make([0, 1]), 1, sweep_axes=1)
    with no_warning():
        train(make([0, 1]), 2, sweep_axes=1)
    with pytest.warns(UserWarning, match="another seed for v"):
        train(make([0, 2]), 3, sweep_axes=1)


def test_a_checkpoint_beyond_the_end_or_before_the_start_is_named(train):
    train(Agent(ticks=0), 5, keep_checkpoints=1)
    with pytest.warns(UserWarning, match="step 5, beyond num_steps=3"):
        assert train(Agent(ticks=0), 3).step == 5
    with pytest.warns(UserWarning, match="step 5, before start=7"):
        assert train(Agent(ticks=70), 8, start=7).agent.ticks == 71


@pytest.mark.parametrize(
    ("part", "change"),
    [
        (list, lambda agent: agent.part.append(1.0)),
        (collections.deque, lambda agent: agent.part.append("text")),
        (dict, lambda agent: agent.part.update(a=1)),
        (np.random.default_rng, lambda agent: agent.part.random()),
        (str, lambda agent: setattr(agent, "part", "later")),
    ],
)
def test_state_that_is_not_saved_is_named_once(train, part, change):
    def step(agent, t):
        change(agent)
        return agent, {}

    with pytest.warns(UserWarning, match="does not hold part:") as caught:
        train(Agent(part=part(), fixed=["a"]), 3, step, compiled=False)
    assert len(caught) == 1


def test_save_names_a_list_that_was_filled_later(tmp_path):
    agent = Agent(returns=[], names=["a"])
    agent.returns.append(1.0)
    with pytest.warns(UserWarning, match="does not hold returns:"):
        checkpoint.save(tmp_path / "file", agent)


@pytest.mark.parametrize("name", ["file", "file/inside"])
def test_a_bad_folder_fails_before_the_first_step(tmp_path, name):
    (tmp_path / "file").touch()
    agent = Agent(ticks=0)
    with pytest.raises(OSError, match="checkpoint_dir"):
        run(tick, agent, 9, checkpoint_dir=tmp_path / name)
    assert agent.ticks == 0


def test_only_whole_checkpoints_count_as_kept(tmp_path):
    paths = [checkpoint.save_numbered(tmp_path, {"x": i}, i, keep=9) for i in range(4)]
    paths[3].write_bytes(paths[3].read_bytes()[:-1] + b"!")
    paths[2].write_bytes(b"")
    checkpoint.save_numbered(tmp_path, {"x": 4}, 4, keep=2)
    assert [path.exists() for path in paths] == [False, True, True, True]


def test_each_part_of_a_resumed_gymnasium_run_plays_other_episodes(train):
    def first_start(end):
        seen = []

        def step(agent, t):
            seen.append(agent.env.observation[0, 0])
            return agent, agent.env.step([0, 0])

        result = train(
            Agent(env=cl.envs.from_gymnasium("CartPole-v1", num_envs=2, seed=0)), end, step
        )
        assert result.metrics["env_steps"][-1] == 2 * end
        return seen

    parts = [first_start(end) for end in (30, 60, 90)]
    assert len({x for part in parts for x in part}) == 90


class Part(Component):
    total = State()

    def __init__(self):
        self.total = np.arange(2)


def test_a_field_that_a_class_has_gained_takes_its_default(tmp_path, monkeypatch):
    checkpoint.save(tmp_path / "old", Part())
    dumped = cl.utils.dumps(Part())
    gained = {"rate": Number(default=0.5), "count": State(default=lambda part: 0 * part.total)}
    for name, field in gained.items():
        field.__set_name__(Part, name)
        monkeypatch.setattr(Part, name, field, raising=False)
    like = Part()
    like.rate, like.count = 9, np.ones(2, int)
    for part in cl.utils.loads(dumped), checkpoint.load(tmp_path / "old", like):
        assert (part.rate, part.count.tolist(), part.total.tolist()) == (0.5, [0, 0], [0, 1])


def test_a_normalizer_keeps_its_path_when_a_policy_refers_to_it(tmp_path):
    normalizer = cl.normalizers.ObservationNormalizer(SPACES)
    v = cl.V(lambda S, is_training: S[:, 0], normalizer)
    checkpoint.save(tmp_path / "file", Agent(a=v, z=Agent(stats=normalizer)))
    assert "moments" in checkpoint.read(tmp_path / "file", "z.stats")
    assert cl.hyperparams.read(Agent(a=v)) == {}
