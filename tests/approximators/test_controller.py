"""A Controller is a policy wherever one is taken, and all policies share one interface."""

import gymnasium
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import coaxlike as cl
from coaxlike import envs
from coaxlike.errors import TraceError
from coaxlike.training import evaluate, export_policy
from tests.small import run


class Blind(envs.Dynamics):
    """Always shows 5, and pays the action, for three steps."""

    observation_space, action_space, max_episode_steps = Box(-9, 9, (1,)), Box(-99, 99, ()), 3

    def reset(self, key):
        return 0, jnp.full(1, 5.0)

    def step(self, key, state, action):
        return state, jnp.full(1, 5.0), action, False


class Duel(envs.Dynamics):
    """Shows the last action. Player 0 starts."""

    observation_space = Dict(last=Box(-99, 99, ()), player=Discrete(2))
    action_space, max_episode_steps = Box(-99, 99, ()), 2

    def reset(self, key):
        return 0, {"last": 0.0, "player": 0}

    def step(self, key, player, action):
        return 1 - player, {"last": action, "player": 1 - player}, jnp.zeros(2), False


def count(nets, key, S, carry, greedy):
    return nets.scale * (carry + 1), carry + 1, {"before": carry}


def counter(env, scale=1.0):
    return cl.Controller(count, {"scale": scale}, env, initial_carry=jnp.zeros, random_seed=0)


def value(nets, key, S, carry, greedy):
    return nets.v.batch(S) + (0 if greedy else jax.random.normal(key, (len(S),))), None, {}


def first(S, is_training):
    return S[:, 0]


def noise(X):
    return jax.random.normal(hk.next_rng_key(), X.shape[:1])


@pytest.fixture(scope="module")
def env():
    return envs.make(Blind(), 2, seed=0)


def test_the_carry_restarts_with_an_episode_and_survives_files(env, tmp_path):
    pi = counter(env)
    pi.act(env.observation, [True, True])
    A, extras = pi.act(env.observation, [False, True])
    assert A.tolist() == [2, 1] and extras["before"].tolist() == [1, 0]
    cl.checkpoint.save(tmp_path / "pi", pi)
    loaded = cl.checkpoint.load(tmp_path / "pi", counter(env, 7.0))
    assert loaded.act(env.observation, [False, False])[0].tolist() == [3, 2]
    assert evaluate(pi, env, 4).tolist() == [1 + 2 + 3] * 4 and pi.carry.tolist() == [2, 1]


def test_a_sweep_is_evaluated_and_a_mesh_shares_out_the_carry(env):
    agents = jax.vmap(lambda scale: cl.Agent(pi=counter(env, scale)))(jnp.array([1.0, 10.0]))
    assert evaluate(agents.pi, env, 1).tolist() == [[6], [60]]

    def step(agent, t):
        A, _ = agent.pi.act(agent.env.observation, agent.env.starts)
        return agent, agent.env.step(A)

    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "d")
    agent = cl.Agent(env=envs.make(Blind(), 2, seed=0), pi=counter(env))
    assert run(step, agent, 5, mesh=mesh).agent.pi.carry.tolist() == [2, 2]


def test_a_file_holds_the_carry(env, tmp_path):
    call = export_policy(counter(env), tmp_path / "pi", platforms=["cpu"]).call
    A, [carry] = call(np.zeros((2, 1), "f"), np.array([True, False]), (np.float32([4, 4]),))
    assert A.tolist() == carry.tolist() == [1, 5]


def test_the_normaliser_of_its_networks_is_applied_once(env, tmp_path):
    normalizer = cl.normalizers.ObservationNormalizer(env)
    normalizer(np.float32([[-1], [3]]))  # so that 5 becomes 2
    v = cl.V(first, normalizer)
    pi = cl.Controller(value, {"v": v, "target": v.copy(deep=True)}, env)

    def normalizing(nets, key, S, carry, greedy):
        return value(nets, key, nets.normalizer.normalize(S), carry, greedy)

    for policy in pi, cl.Controller(normalizing, {"v": v, "normalizer": normalizer}, env):
        call = export_policy(policy, tmp_path / "pi", platforms=["cpu"]).call
        assert call(np.float32([[5]])) == pytest.approx(2, rel=1e-3)
    other = cl.V(first, cl.normalizers.ObservationNormalizer(env))
    with pytest.raises(ValueError, match="different normalisers"):
        cl.Controller(value, {"v": v, "other": other}, env)


@pytest.mark.parametrize("source", ["key", "network"])
def test_a_greedy_controller_that_draws_needs_a_file_with_a_key(env, source, tmp_path):
    def func(nets, key, S, carry, greedy):
        return nets.f(S) if source == "network" else jax.random.normal(key, (len(S),)), None, {}

    pi = cl.Controller(func, {"f": cl.Network(noise, env.observation)}, env)
    with pytest.raises(ValueError, match="keyed=True"):
        export_policy(pi, tmp_path / "pi", platforms=["cpu"])
    call = jax.jit(export_policy(pi, tmp_path / "pi", keyed=True, platforms=["cpu"]).call)
    assert len(np.unique([call(np.zeros((2, 1), "f"), np.uint32([0, t])) for t in range(2)])) == 4


def test_each_round_of_a_loop_and_each_call_draws_anew(env):
    def denoise(nets):
        nets.X += (step := nets.f(nets.X))
        return step

    def func(nets, key, S, carry, greedy):
        nets.X = S[:, 0]
        steps = nets.repeat(denoise, 3)
        return nets.X, None, steps.T

    def scanned(nets, key, S, carry, greedy):
        return jax.lax.scan(lambda X, _: (nets.f(X), None), S[:, 0], length=3)[0], None, {}

    networks = {"f": cl.Network(noise, jnp.zeros(1), random_seed=0)}
    pi = cl.Controller(func, networks, env)
    (A, steps), (_, again) = (pi.act(np.ones((4, 2, 1), "f"), greedy=True) for _ in range(2))
    assert steps.shape == (4, 2, 3) and len(np.unique([steps, again])) == 48
    np.testing.assert_allclose(A, 1 + steps.sum(axis=-1), atol=1e-5)
    with pytest.raises(TraceError, match=r"nets\.repeat"):
        cl.Controller(scanned, networks, env)


def test_a_loss_trains_the_networks_through_it(env):
    def func(S, is_training):
        hk.set_state("calls", hk.get_state("calls", (), init=jnp.zeros) + is_training)
        return hk.get_parameter("w", (), init=jnp.ones) * S[:, 0]

    def loss(nets, S):
        return nets.pi.act(S, greedy=True)[0].sum()

    v = cl.V(func, env)
    calls, pi = v.function_state["~"]["calls"], cl.Controller(value, {"v": v}, env)
    cl.learners.Learner(loss, {"pi": pi}, optax.sgd(0.25)).update(env.observation)
    assert v.params["~"]["w"] == 1 - 0.25 * 10 and v.function_state["~"]["calls"] == calls + 1
    assert jax.vmap(lambda S: pi.act(S, greedy=True)[0])(np.ones((1, 1, 1), "f")) == -1.5


@pytest.mark.parametrize(("player", "replies"), [(0, [1, 2, 1, 2]), (1, [2, 3, 2, 3])])
def test_an_opponent_remembers_its_turns_of_one_game(player, replies):
    game = envs.make(Duel(), seed=0)
    match = envs.against(game, opponent := counter(game), player=player, max_moves=2)
    assert [match.step(np.zeros(1)).S_next["last"].item() for _ in range(4)] == replies
    assert opponent.carry.tolist() == [0]
    match.opponent = cl.RandomPolicy(game)
    with pytest.raises(TypeError, match="call against again"):
        match.step(np.zeros(1))


def test_it_plays_gymnasium_and_is_rendered():
    class Recording(gymnasium.Wrapper):
        def step(self, a):
            taken.append(a)
            return super().step(a)

        def render(self):
            return None

    def alternate(nets, key, S, carry, greedy):
        return carry % 2, carry + 1, {}

    taken, env = [], Recording(gymnasium.make("CartPole-v1", max_episode_steps=3))
    pi = cl.Controller(alternate, {}, env, initial_carry=lambda n: jnp.zeros(n, int))
    assert type(pi(np.zeros(4, "f"))) is int
    cl.render_episode(env, pi)
    evaluate(pi, env, 2)
    assert taken == [0, 1, 0] * 3 and pi.carry.tolist() == [1]


def test_every_policy_takes_starts_and_greedy():
    env = envs.make("CartPole-v1", 2)
    S, q = np.eye(4, dtype="f")[:2], cl.Q(lambda S, is_training: S[:, :2], env)
    for pi in cl.Policy(lambda S, is_training: {"logits": S[:, :2]}, env), cl.EpsilonGreedy(q, 1):
        A, logP = pi.act(S, env.starts, greedy=True)
        assert A.tolist() == [0, 1] and logP.tolist() == [0, 0]
    assert cl.RandomPolicy(env).act(S, env.starts, greedy=True)[0].shape == (2,)


def test_mistakes_are_named_and_change_nothing(env):
    def rescale(nets, key, S, carry, greedy):
        nets.scale += 1
        return S[:, 0], None, {}

    for func, error, message in [
        (lambda nets, key, S, *_: S[:, 0], TypeError, r"\(A, carry, extras\)"),
        (lambda nets, key, S, *_: (S, None, {}), ValueError, "actions of shape"),
        (lambda nets, key, S, *_: (S[:, 0], S, {}), TypeError, "initial_carry"),
        (lambda nets, key, S, *_: (S[:, 0], None, S.sum()), TypeError, "extras"),
        (rescale, TraceError, r"nets\.scale.*carry"),
    ]:
        with pytest.raises(error, match=message):
            cl.Controller(func, {"scale": 1.0}, env)
    pi = counter(env, np.nan)
    with pytest.raises(TypeError, match=r"env\.starts"):
        pi.act(env.observation)
    with pytest.raises(ValueError, match="each of 2 environments"):
        pi.act(env.observation[:1], [True])
    with pytest.raises(ValueError, match="nan"):
        pi.act(env.observation, env.starts)
    assert pi.carry.tolist() == [0, 0]


def test_a_greedy_call_traces_the_function_once_and_keeps_its_checks(env):
    def func(nets, key, S, carry, greedy):
        traces.append(greedy)
        return S[:, 0], None, {}

    traces = []
    pi = cl.Controller(func, {}, env)
    assert pi.act(env.observation, greedy=True)[0].tolist() == [5, 5] and traces == [False, True]
    with pytest.raises(ValueError, match="nan"):
        pi.act(np.nan * env.observation, greedy=True)
