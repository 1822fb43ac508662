"""What a search through a model finds, against values derived on paper."""

import functools
from types import SimpleNamespace

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete

import coaxlike as cl
from coaxlike import envs, search
from coaxlike.errors import TraceError

SPACES = SimpleNamespace(
    observation_space=Dict(player=Discrete(2), ok=envs.ActionMask(3)),
    action_space=Discrete(3, start=10),
)
S = {"player": np.zeros(1, int), "ok": np.int8([[1, 0, 0]])}


def depth_zero(nets, S):
    return jnp.zeros(len(S["player"]), int)


def one_deeper(nets, key, depth, A):
    R = nets.R[depth] + 100 * (A - 10)
    return search.ModelStep(depth + 1, R, nets.terminated[depth], nets.passes[depth] > 0)


def predict(nets, depth):
    """It prefers the last action at the root, and masks all but the first after that."""
    logits = jnp.where(depth[:, None] == 0, jnp.array([0, 0, 9]), jnp.array([0, -np.inf, -np.inf]))
    return logits, nets.V[depth]


def build(represent=depth_zero, dynamics=one_deeper, **networks):
    networks |= {name: np.zeros(3, "f") for name in ("R", "terminated", "passes", "V")}
    return search.ModelSearch(
        represent, dynamics, predict, networks, SPACES, num_simulations=2, gamma=1, random_seed=0
    )


def found_with(**tables):
    pi = shared()
    for name in "R", "terminated", "passes", "V":
        setattr(pi.networks, name, np.float32(tables.get(name, [0, 0, 0])))
    A, found = pi.act(S)
    assert A.tolist() == [10] and found.visits.tolist() == [[2, 0, 0]]
    return found


shared = functools.cache(build)


@pytest.mark.parametrize(("passes", "second"), [([1, 1, 0], 0), ([0, 0, 0], 6), ([0, 1, 0], 2)])
def test_the_model_says_whose_turn_it_is(passes, second):
    """The first simulation finds the reward 1. The second goes on to 3, and a leaf of 2."""
    found = found_with(R=[1, 3, 0], V=[0, 0, 2], passes=passes)
    assert found.Q[0, 0] == (1 + second) / 2


@pytest.mark.parametrize(("terminated", "Q"), [(1, 1), (0.25, 1 + 0.75 * 100), (0, 101)])
def test_what_follows_counts_by_the_probability_that_the_episode_goes_on(terminated, Q):
    found = found_with(R=[1, 0, 0], V=[100, 100, 100], terminated=[terminated, 0, 0])
    assert found.Q[0, 0] == Q


def test_a_logit_in_place_of_a_probability_is_an_error():
    with pytest.raises(ValueError, match="probability"):
        found_with(terminated=[-3, 0, 0])


@pytest.mark.slow
def test_each_simulation_draws_anew_also_in_a_network():
    def noise(X):
        return jax.random.normal(hk.next_rng_key(), X.shape)

    def dynamics(nets, key, depth, A):
        R = jnp.where(depth % 2, nets.noise(depth), jax.random.normal(key, depth.shape))
        return search.ModelStep(depth + 1, R, turn_passes=False)

    pi = build(dynamics=dynamics, noise=cl.Network(noise, np.zeros(1), random_seed=0))
    pi.num_simulations = 4
    rewards = pi.tree(jax.tree.map(lambda x: x.repeat(2, 0), S)).children_rewards
    assert len(np.unique(np.asarray(rewards)[:, :4, 0])) == 8


def test_a_model_of_the_wrong_form_names_the_cause():
    def returning(result):
        return lambda nets, key, depth, A: result(depth, 1.0 * A)

    def changing(nets, S):
        nets.V += 1
        return depth_zero(nets, S)

    step = functools.partial(search.ModelStep, turn_passes=True)
    for dynamics, message in [
        (lambda depth, R: depth, r"\(latent, R\)"),
        (lambda depth, R: (depth, R), "'player'.*turn_passes"),
        (lambda depth, R: step(depth, R[:, None]), r"R from dynamics.*\(1, 1\)"),
        (lambda depth, R: step(depth, R, R[:, None]), "terminated from dynamics"),
        (lambda depth, R: step(depth, R, turn_passes=R), "must be bools"),
        (lambda depth, R: step(depth[:, None], R), "like that from represent"),
        (lambda depth, R: step(R, R), "dtypes"),
    ]:
        with pytest.raises(TypeError, match=message):
            build(dynamics=returning(dynamics))
    with pytest.raises(TypeError, match="a row for each of 1 observations"):
        build(lambda nets, S: 0)
    with pytest.raises(TraceError, match=r"nets\.V.*only reads"):
        build(changing)
