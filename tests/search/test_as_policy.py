"""A search is a policy wherever one is taken, and searches the positions that it is shown."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Discrete

import coaxlike as cl
from coaxlike import envs, ops, search
from coaxlike.training import evaluate, export_policy
from tests.envs.test_games import Nim, take_one
from tests.search.games import knowing_nothing
from tests.small import run


class Walk(envs.Dynamics):
    """Moves by the action from 5, and pays a draw of the given size."""

    observation_space, action_space, max_episode_steps = Box(-99, 99, (1,)), Discrete(2), 3

    def __init__(self, noise=0):
        self.noise = noise

    def reset(self, key):
        return jnp.full(1, 5.0), jnp.full(1, 5.0)

    def step(self, key, x, action):
        return x + action, x + action, self.noise and jax.random.normal(key), False


def nim(stones, num_envs):
    return envs.with_state(envs.make(Nim(stones), num_envs, seed=0))


def nim_player(**options):
    """Its own games have 3 stones, where every move loses."""
    options = {"num_simulations": 32, "gamma": 1, "random_seed": 0, **options}
    return search.RulesSearch(knowing_nothing(2), {}, nim(3, 2), **options)


def by_value(nets, S):
    return jnp.zeros((len(S["observation"]), 2)), nets.v.batch(S)


def walker(env, v, **options):
    return search.RulesSearch(
        by_value, {"v": v}, env, **{"num_simulations": 2, "gamma": 1} | options
    )


def position(S, is_training):
    return hk.get_parameter("w", (), init=jnp.ones) * S["observation"][:, 0]


def test_as_an_opponent_it_searches_the_positions_of_the_match():
    """Where it starts, it wins from 5 stones only by taking two."""
    match = envs.against(nim(5, 16), nim_player(method=search.Gumbel(noise_scale=0)))
    assert set(match.observation["stones"].tolist()) == {3, 5}


@pytest.mark.slow
@pytest.mark.parametrize("method", [search.Gumbel, search.PUCT])
def test_it_is_evaluated_on_another_environment_and_exported_with_no_key(method, tmp_path):
    pi = nim_player(method=method())
    if method is search.Gumbel:
        assert (evaluate(pi, envs.against(nim(5, 16), take_one), 32) == 1).all()

    export_policy(pi, tmp_path / "pi")
    call = jax.export.deserialize(bytearray((tmp_path / "pi").read_bytes())).call
    stones, player = np.int32([5, 4, 2, 1]), np.int32([0, 1, 0, 1])
    state = np.stack([stones, player], axis=1).view(np.int8)
    ok = (np.arange(2) < stones[:, None]).astype(np.int8)
    A = call({"stones": stones, "player": player, "ok": ok, "env_state": state})
    assert A.tolist() == [1, 0, 1, 0]


@pytest.mark.slow
def test_random_rules_need_a_file_with_a_key(tmp_path):
    env = envs.with_state(envs.make(Walk(noise=1), 200, seed=0))
    pi = search.RulesSearch(knowing_nothing(2), {}, env, num_simulations=2, gamma=1)
    with pytest.raises(ValueError, match="keyed=True"):
        export_policy(pi, tmp_path / "pi", platforms=["cpu"])
    call = jax.jit(export_policy(pi, tmp_path / "pi", keyed=True, platforms=["cpu"]).call)
    first, second = (call(env.observation, np.uint32([0, t])) for t in range(2))
    assert abs(first.mean() - 0.5) < 0.15 and abs((first == second).mean() - 0.5) < 0.15


@pytest.mark.slow
def test_a_normaliser_applies_to_every_position_and_leaves_the_state_alone():
    env = envs.with_state(envs.make(Walk(), seed=0))
    normalizer = cl.normalizers.ObservationNormalizer(env)
    normalizer({"observation": np.float32([[-1], [3]]), "env_state": np.ones((2, 4), np.int8)})
    pi = walker(env, cl.V(position, normalizer))
    A, found = pi.act(normalizer.normalize(env.observation), greedy=True)
    np.testing.assert_allclose(found.Q, [[(5 - 1) / 2, (6 - 1) / 2]], rtol=1e-5)
    assert A.tolist() == [1] and found.V[0] == pytest.approx((2 + 2 + 2.5) / 3)


@pytest.mark.slow
def test_in_a_loss_it_gives_targets_that_have_no_gradient():
    def loss(nets, S):
        return 0.5 * ((nets.v.batch(S) - nets.pi.act(S)[1].V) ** 2).sum()

    env = envs.with_state(envs.make(Walk(), seed=0))
    pi = walker(env, v := cl.V(position, env))
    cl.learners.Learner(loss, {"v": v, "pi": pi}, optax.sgd(0.3)).update(env.observation)
    assert v.params["~"]["w"] == pytest.approx(1 + 0.3 * (16 / 3 - 5) * 5)


@pytest.mark.slow
def test_it_runs_on_a_mesh_and_across_a_checkpoint(tmp_path):
    """It looks one move ahead, so each row's Q is the position that its own move leads to."""

    def make():
        env = envs.with_state(envs.make(Walk(), 16, seed=0))
        env = envs.with_openings(env, 2)
        pi = walker(env, cl.V(position, env, random_seed=0), num_simulations=4, max_depth=1)
        return cl.Agent(env=env, pi=pi)

    def step(agent, t):
        S = agent.env.observation
        A, found = agent.pi.act(S)
        error = abs(ops.take_actions(found.Q, A) - S["observation"][:, 0] - A)
        return agent, (agent.env.step(A), {"error": error, "spread": S["observation"].std()})

    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "d")
    result = run(step, make(), 2, mesh=mesh)
    assert result.metrics["spread"].all() and not result.metrics["error"].any()
    result.agent.pi.gamma = 0.5
    cl.checkpoint.save(tmp_path / "pi", cl.Agent(pi=result.agent.pi))
    loaded = cl.checkpoint.load(tmp_path / "pi", cl.Agent(pi=make().pi)).pi
    assert loaded.gamma == 0.5 and (loaded._key == result.agent.pi._key).all()


@pytest.mark.slow
def test_on_pgx_it_takes_a_win_and_blocks_one():
    pytest.importorskip("pgx")
    game = envs.with_state(envs.from_pgx("connect_four", 8, seed=0))
    pi = search.RulesSearch(knowing_nothing(7), {}, game, num_simulations=200, gamma=1)
    for column in 3, 0, 3, 0, 3:
        game.step([column] * 8)
    assert set(game.observation["player"].tolist()) == {0, 1}
    assert pi.act(game.observation, greedy=True)[0].tolist() == [3] * 8
    game.step([0] * 8)
    A, found = pi.act(game.observation, greedy=True)
    assert A.tolist() == [3] * 8 and (found.Q[:, 3] == 1).all()
