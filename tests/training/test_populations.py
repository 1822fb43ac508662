"""Copies of a sweep's members."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import coaxlike as cl
from coaxlike import envs, hyperparams
from coaxlike.experience_replay import PrioritizedReplayBuffer
from coaxlike.reward_tracing import NStep
from coaxlike.td_learning import SimpleTD
from coaxlike.training import copy_members
from tests.small import Counter, device_buffer, make_v, rows, run

RATE = "learner.optimizer.learning_rate"
same = chex.assert_trees_all_equal


def member(tree, i):
    leaves = (jax.random.key_data(x) if is_key(x) else x for x in jax.tree.leaves(tree))
    return [np.asarray(x)[i] for x in leaves]


def is_key(x):
    return jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def make(rate):
    v = make_v()
    learner = SimpleTD(v, optimizer=optax.inject_hyperparams(optax.adam)(rate))
    return cl.Agent(v=v, learner=learner, tracer=NStep(1, gamma=0.5), reward=10 * rate)


def population(*rates):
    return jax.vmap(make)(jnp.array(rates))


def learn(agent, t):
    noise = jax.random.uniform(agent.v.rng, (1,))
    return agent, agent.learner.update(rows(agent.reward + noise))


def test_one_agent_copied_into_four_places_gives_four_rollouts():
    def make(_):  # all members start alike, with the same seeds
        env = envs.make("FrozenLake-v1", 4, seed=0)
        return cl.Agent(env=env, pi=cl.RandomPolicy(env, random_seed=0), key=jax.random.key(0))

    def draws(agent):
        A = agent.repeat(lambda agent: agent.pi.act(agent.env.observation)[0], 8)
        slips = agent.repeat(lambda agent: agent.env.step(np.ones(4, int)).S_next, 8)
        return A.ravel(), slips.ravel(), jax.random.bits(agent.key, (1,))

    agents, play = jax.vmap(make)(jnp.arange(4)), jax.jit(jax.vmap(draws))
    before = play(agents)
    copy_members(agents, [0, 0, 0, 0])
    for old, new in zip(before, play(agents), strict=True):
        assert len(np.unique(old, axis=0)) == 1 and len(np.unique(new, axis=0)) == 4
        assert (new[0] == old[0]).all()


def test_a_copy_has_its_sources_weights_and_moments_and_its_own_numbers():
    agents = run(learn, population(0.125, 0.25, 0.5), 2, sweep_axes=1).agent
    old = jax.tree.map(lambda x: x, agents)
    copy_members(agents, [1, 0, 2], {RATE: [1, 2, 3], "tracer.gamma": 0.75})
    for i, source in (0, 1), (1, 0):
        learned = [(x.v.params, x.learner.optimizer_state.inner_state) for x in (agents, old)]
        same(member(learned[0], i), member(learned[1], source))
    same(member(agents, 2), member(old, 2))
    numbers = hyperparams.read(agents)
    assert numbers[RATE].tolist() == [1, 2, 0.5] and numbers["reward"].tolist() == [2.5, 1.25, 5]
    assert numbers["tracer.gamma"].tolist() == [0.75, 0.75, 0.5]


@pytest.mark.slow
def test_environments_and_replay_stay_in_their_places():
    def make(x):
        env = envs.make("Pendulum-v1", 2, seed=x)
        env.dynamics.g = x
        (buffer := device_buffer(4)).add(rows(x * jnp.ones(1)))
        return cl.Agent(env=env, buffer=buffer, x=x)

    agents = jax.vmap(make)(jnp.arange(2))
    S = agents.env.observation
    copy_members(agents, [1, 1])
    assert agents.x.tolist() == [1, 1] and agents.env.dynamics.g.tolist() == [0, 1]
    assert (agents.env.observation == S).all()
    assert jax.vmap(lambda agent: agent.buffer.sample(1).Rn[0])(agents).tolist() == [0, 1]


@pytest.mark.parametrize("numbers, share", [(None, 9 / 10), ({"buffer.alpha": 0.5}, 3 / 4)])
def test_a_copys_priorities_follow_its_new_alpha(numbers, share):
    def make(alpha):
        buffer = PrioritizedReplayBuffer(2, alpha, epsilon=0, random_seed=0).allocate(rows([]))
        buffer.add(rows([0, 1]), jnp.array([1.0, 9.0]))
        return cl.Agent(buffer=buffer)

    agents = jax.jit(jax.vmap(make))(jnp.array([0.0, 1.0]))
    copy_members(agents, [1, 1], numbers)
    shares = jax.jit(jax.vmap(lambda agent: agent.buffer.sample(4000).Rn.mean()))(agents)
    np.testing.assert_allclose(shares, [share, 9 / 10], atol=0.03)


def test_each_member_goes_on_with_its_own_simulators():
    def step(agent, t):
        return agent, {"seen": agent.env.step(jnp.zeros(1, int)).S_next}

    def make(seed):
        return cl.Agent(env=envs.from_gymnasium(Counter, seed=seed, compiled=True), x=seed)

    def copy(agents, metrics):
        copy_members(agents, [2, 2, 2])

    agents = jax.vmap(make)(jnp.arange(3))
    result = run(step, agents, 3, chunk_size=1, sweep_axes=1, callback=copy)
    assert result.metrics["seen"].tolist() == [[1] * 3, [2] * 3, [3] * 3]
    assert agents.x.tolist() == [2, 2, 2]


def test_each_row_of_a_sweep_is_a_population_also_under_jit():
    def copied(agents, sources):
        copy_members(agents, sources, {"rate": -1.0})
        return agents

    agents = jax.vmap(jax.vmap(lambda x: cl.Agent(x=x, rate=0.5 * x)))(jnp.arange(4).reshape(2, 2))
    agents = jax.jit(copied)(agents, jnp.array([[1, 1], [0, 0]]))
    assert agents.x.tolist() == [[1, 1], [2, 2]] and agents.rate.tolist() == [[-1, 0.5], [1, -1]]


@pytest.mark.slow
def test_a_resumed_population_on_two_devices_equals_one_that_never_stopped(tmp_path):
    def copy(agents, metrics):
        sources = [1, 1] if metrics["step"] % 2 else [0, 0]
        copy_members(agents, sources, {RATE: 0.01 * metrics["step"]})

    mesh = jax.sharding.Mesh(jax.devices()[:2], "devices")
    options = {"chunk_size": 1, "sweep_axes": 1, "callback": copy, "mesh": mesh}
    first = population(0.1, 0.2)
    whole, part, resumed = (jax.tree.map(lambda x: x, first) for _ in range(3))
    run(learn, whole, 4, **options)
    run(learn, part, 2, checkpoint_dir=tmp_path, **options)
    result = run(learn, resumed, 4, checkpoint_dir=tmp_path, **options)
    assert result.metrics["step"].tolist() == [3, 4]
    same(member(resumed, ...), member(whole, ...))


@pytest.mark.parametrize("between_runs", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_broken_member_trains_again_once_it_is_replaced(between_runs):
    def copy(agents, metrics):
        if metrics["step"] == 10:
            copy_members(agents, [0, 0, 2])

    agents = population(0.1, 0.1, 0.1)
    agents.reward = jnp.array([5, np.inf, np.inf])
    options = {"chunk_size": 10, "sweep_axes": 1}
    with pytest.warns(RuntimeWarning):
        if between_runs:
            run(learn, agents, 10, **options)
            copy(agents, {"step": 10})
        result = run(learn, agents, 20, start=10 * between_runs, callback=copy, **options)
    assert result.metrics["broken"][-1].tolist() == [False, False, True]
    assert agents.learner.optimizer_state.count.tolist() == [20, 20, 0]


def test_bad_arguments_change_nothing():
    agents = population(0.1, 0.2)
    before = member(agents, ...)
    for args, error, message in [
        (([0.0, 1.0],), TypeError, "index of a member"),
        (([0, 0, 0],), ValueError, "that of the sweep"),
        (([0, 2],), ValueError, "from 0 to 1, got 2"),
        (([-1, 1],), ValueError, "from 0 to 1, got -1"),
        (([1, 1], [0.5]), TypeError, "must be a dict"),
        (([1, 1], {"tracer.gama": 0.5}), ValueError, "nearest is 'tracer.gamma'"),
        (([1, 1], {"tracer.gamma": [2, 0.5]}), ValueError, "gamma must be a finite number"),
        (([1, 1], {RATE: [1, 2, 3]}), ValueError, "the sweep's shape"),
    ]:
        with pytest.raises(error, match=message):
            copy_members(agents, *args)
    same(member(agents, ...), before)
    with pytest.raises(ValueError, match=r"under jax\.vmap"):
        copy_members(make(0.1), [0, 0])
