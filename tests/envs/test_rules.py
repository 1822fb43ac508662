"""A JAX environment's state, in its attribute and in observations; and random openings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import coaxlike as cl
from coaxlike import envs
from coaxlike.envs.packed_states import packed, unpacked
from tests.envs.test_games import Nim, take_one


def test_the_state_goes_with_the_observation_also_in_a_match():
    def count(nets, key, S, carry, greedy):
        return jnp.zeros_like(carry), carry + 1, {}

    game = envs.make(Nim(5), 4, seed=0)
    remembers = cl.Controller(count, {}, game, initial_carry=lambda n: jnp.zeros(n, int))
    for env in game, envs.against(game, remembers):
        env.step([0, 1, 0, 1])
        stones, turn = env.state
        assert (stones == env.observation["stones"]).all()
        assert (turn == env.observation["player"]).all()


def test_observations_hold_the_bytes_of_the_state_and_a_final_one_those_of_its_own():
    env = envs.with_state(envs.make("CartPole-v1", 3, seed=0, max_episode_steps=1, reset_ratio=2))
    outcome = env.step([0, 1, 1])
    assert outcome.truncated.all() and (outcome.S_next["observation"] != env.state).all()
    for S in jax.tree.map(np.asarray, (outcome.S_next, env.observation)):
        np.testing.assert_allclose(S["env_state"].view(np.float32), S["observation"], atol=1e-7)
        assert {key: X[0] for key, X in S.items()} in env.observation_space


def test_a_state_of_any_dtypes_comes_back_exactly():
    state = {
        "flags": np.array([[True, False, True]]),
        "floats": (np.float32([np.nan, -0.0, 1e-30]), jnp.bfloat16(1.5)),
        "integers": [np.int32(-(2**31)), np.uint8([255]), np.zeros((0, 2), np.int16)],
        "keys": jax.random.split(jax.random.key(7)),
    }

    @jax.jit
    def round_trip(state):
        return packed(state), unpacked(state, packed(state))

    data, again = round_trip(state)
    assert data.shape == (3 + 14 + 5 + 16,) and (again.pop("keys") == state.pop("keys")).all()
    assert (
        np.asarray(data).tobytes().startswith(b"".join(x.tobytes() for x in jax.tree.leaves(state)))
    )
    for x, y in zip(*map(jax.tree.leaves, (state, again)), strict=True):
        assert (x.dtype, x.shape, x.tobytes()) == (y.dtype, y.shape, y.tobytes())


def test_openings_have_a_uniform_length_and_legal_moves_and_end_no_game():
    """Of 3 stones, one move leaves 2 or 1. A second leaves 1 in a quarter of all cases, and in
    another quarter would end the game from 2."""
    env = envs.with_openings(envs.make(Nim(3), 6_000, seed=0), 2)
    shares = np.bincount(env.observation["stones"], minlength=4) / 6_000
    np.testing.assert_allclose(shares, [0, (0.5 + 0.75) / 3, (0.5 + 0.25) / 3, 1 / 3], atol=0.02)
    assert env.starts.all()


class Corridor(envs.Dynamics):
    """Only action 11 is allowed. It leads on by one, and the other by a hundred."""

    observation_space, action_space = envs.ActionMask(2), Discrete(2, start=10)

    def reset(self, key):
        return 0, jnp.array([0, 1])

    def step(self, key, x, action):
        return x + jnp.where(action == 11, 1, 100), jnp.array([0, 1]), 1.0, False


def test_an_opening_obeys_the_mask_and_counts_for_nothing():
    env = envs.with_openings(envs.make(Corridor(), 50, seed=0, max_episode_steps=1), 3, min_moves=2)
    outcome = env.step([11] * 50)
    assert outcome.truncated.all() and (outcome.episode_return == 1).all()
    assert set(env.state.tolist()) == {2, 3}


def test_what_has_no_rules_to_change_is_refused():
    game = envs.make(Nim(3), seed=0)
    for call, error, message in [
        (lambda: envs.with_state(envs.from_gymnasium("CartPole-v1")), TypeError, "Python env"),
        (lambda: envs.with_state(envs.against(game, take_one)), TypeError, "then pass the result"),
        (lambda: envs.with_state(envs.with_state(game)), ValueError, "already"),
        (lambda: envs.with_openings(envs.transform(game), 1), TypeError, "wrapper"),
        (lambda: envs.with_openings(envs.make("Pendulum-v1"), 1), TypeError, "Discrete"),
        (lambda: envs.with_openings(game, 1, min_moves=2), ValueError, "max_moves.*at least 2"),
    ]:
        with pytest.raises(error, match=message):
            call()
