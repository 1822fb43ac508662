"""Games of several players, masks and opponents, on a game small enough to solve on paper."""

import sys
from types import SimpleNamespace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import coaxlike as cl
from coaxlike import envs, ops
from tests import test_contract as contract


class Nim(envs.Dynamics):
    """Take one stone or two. Who takes the last wins. Player 1 moves so many times in a turn."""

    observation_space = Dict(stones=Discrete(9), player=Discrete(2), ok=envs.ActionMask(2))
    action_space = Discrete(2)

    def __init__(self, stones, moves=1):
        self.stones, self.moves = stones, moves

    def _observe(self, stones, turn):
        s = {"stones": stones, "player": jnp.minimum(turn, 1), "ok": jnp.arange(2) < stones}
        return (stones, turn), s

    def reset(self, key):
        return self._observe(self.stones, jax.random.randint(key, (), 0, 2))

    def step(self, key, state, action):
        stones, turn = state[0] - 1 - action, state[1]
        rewards = (stones == 0) * jnp.where(jnp.arange(2) == jnp.minimum(turn, 1), 1, -1)
        return *self._observe(stones, (turn + 1) % (self.moves + 1)), rewards, stones == 0


def take_one(S):
    return np.zeros(len(S["player"]), int)


def test_returns_are_for_the_player_who_moved_whoever_starts():
    env = envs.make(Nim(3), 8, seed=0)
    steps = [(env.observation["player"], *env.step_with_info([0] * 8)) for _ in range(3)]
    player, outcome, info = jax.tree.map(lambda *x: np.stack(x), *steps)
    assert set(player[0]) == {0, 1}
    assert info["rewards"][2].tolist() == [[-1, 1] if p else [1, -1] for p in player[0]]
    turns = {"player": player, "next_player": outcome.S_next["player"]}
    G = ops.zero_sum_returns(outcome.R, outcome.R * np.nan, *outcome[2:4], 1, 1, **turns)
    assert G.T.tolist() == [[1, -1, 1]] * 8


def test_returns_keep_their_sign_over_a_second_move_and_bootstrap_for_the_mover():
    steps = [1, 2, 4], [8, 16, 32], [0, 0, 0], [0, 0, 0], 0.5, 0.5
    G = ops.zero_sum_returns(*steps, player=[1, 1, 0], next_player=[1, 0, 1])
    assert G.tolist() == [1 + (8 + 1) / 4, 2 - (16 - 12) / 4, 4 - 16]
    with pytest.raises(ValueError, match="next_player must be 0 or 1, got 2"):
        ops.zero_sum_returns(*steps, player=[1, 1, 0], next_player=[1, 0, 2])


@pytest.mark.parametrize("player", [0, 1])
def test_a_step_against_an_opponent_holds_the_reply(player):
    env = envs.against(envs.make(Nim(4), 8, seed=0), take_one, player=player)
    starts = np.asarray(env.observation["stones"]) == 4
    assert set(env.observation["stones"].tolist()) == {3, 4}
    first = env.step([0] * 8)
    assert (first.S_next["stones"] == 1 + starts).all() and not first.done.any()
    last, info = env.step_with_info([0] * 8)
    assert last.terminated.all() and (last.episode_return == 1 - 2 * starts).all()
    assert (info["rewards"][:, player] == last.R).all()
    assert (env.observation["player"] == player).all() and env.starts.all()


def test_an_opponent_is_not_asked_about_a_finished_game():
    def take_all(S):  # with no stones left, this is no action
        return jnp.minimum(S["stones"], 2) - 1

    env = envs.against(envs.make(Nim(3), 8, seed=0), take_all)
    stones = np.asarray(env.observation["stones"])
    assert set(stones) == {1, 3}
    assert env.step([0] * 8).R.tolist() == np.where(stones == 1, 1, -1).tolist()


def test_an_opponent_with_several_moves_and_a_time_limit():
    game = envs.make(Nim(8, moves=2), 8, seed=0, max_episode_steps=1)
    with pytest.raises(ValueError, match="pass a larger max_moves"):
        envs.against(game, take_one)
    env = envs.against(game, take_one, max_moves=2)
    stones, outcome = env.observation["stones"], env.step([0] * 8)
    assert outcome.truncated.all() and (outcome.S_next["stones"] == stones - 3).all()


def test_a_random_opponent_wins_its_share_and_keeps_its_own_stream():
    """Of 3 stones the player always takes one, and wins half the games whoever starts."""
    game = envs.make(Nim(3), 1_000, seed=0)
    pi = cl.RandomPolicy(game, 0)
    env, key = envs.against(game, pi), np.asarray(pi._key)
    first, again = (cl.training.evaluate(take_one, env, 1_000, seed=1) for _ in range(2))
    assert abs(first.mean()) < 0.1 and set(first) == {-1, 1} and (first == again).all()
    assert (pi._key == key).all()


@pytest.mark.filterwarnings("error")
def test_a_match_without_a_seed_resumes(tmp_path):
    def step(agent, t):
        return agent, {"t": t}

    for steps in 1, 2:
        agent = cl.Agent(env=envs.against(envs.make(Nim(3)), take_one))
        result = cl.training.run(step, agent, steps, checkpoint_dir=tmp_path, progress=False)
    assert result.metrics["step"][-1] == 2


def test_what_is_no_game_or_no_opponent_is_refused():
    game = envs.make(Nim(3), seed=0)
    with pytest.raises(TypeError, match="game of several players"):
        envs.against(envs.make("CartPole-v1"), take_one)
    with pytest.raises(TypeError, match="opponent must be a policy"):
        envs.against(game, "random")
    with pytest.raises(ValueError, match="player must be below 2"):
        envs.against(game, take_one, player=2)
    with pytest.raises(ValueError, match="before the player's first move"):
        envs.against(envs.make(Nim(1), 8, seed=0), take_one)


def test_the_contract_of_a_match_with_a_pool(monkeypatch):
    def make(seed):
        game = envs.make(Nim(3), 4, seed=seed, reset_ratio=2)
        return envs.against(game, cl.RandomPolicy(game, seed))

    case = contract.Case(make, lambda env: env.step_with_info(np.zeros(4, int)))
    monkeypatch.setitem(contract.CASES, "match", case)
    contract.test_contract("match")


def spaces(mask, actions):
    return SimpleNamespace(observation_space=Dict(ok=mask), action_space=actions)


def test_a_random_policy_is_uniform_over_what_is_allowed():
    pi = cl.RandomPolicy(spaces(envs.ActionMask(4), Discrete(4, start=10)), 0)
    A, logP = pi.act({"ok": np.tile([1, 0, 1, 1], (3_000, 1))})
    np.testing.assert_allclose(np.bincount(A - 10) / 1_000, [1, 0, 1, 1], atol=0.1)
    np.testing.assert_allclose(logP, -np.log(3), 1e-6)
    assert pi({"ok": [0, 1, 0, 0]}, return_logp=True) == (11, 0)
    assert pi.dist_params({"ok": [0, 1, 0, 0]})["logits"].tolist() == [-np.inf, 0, -np.inf, -np.inf]
    with pytest.raises(ValueError, match=r"one action mask of shape \(4,\), got shape \(2, 4\)"):
        pi({"ok": np.ones((2, 4))})

    pi = cl.RandomPolicy(spaces(envs.ActionMask((2, 3)), MultiDiscrete([2, 3])), 0)
    A, logP = pi.act({"ok": np.tile([[0, 1, 1], [1, 0, 1]], (50, 1, 1))})
    assert set(map(tuple, A.tolist())) == {(1, 0), (1, 2)}
    np.testing.assert_allclose(logP, -np.log(2), 1e-6)


def test_only_an_action_mask_masks_and_it_must_fit():
    pi = cl.RandomPolicy(spaces(MultiBinary(2), Discrete(2)), 0)
    assert set(pi.act({"ok": np.tile([1, 0], (50, 1))})[0].tolist()) == {0, 1}
    for actions in Discrete(3), Box(0, 1):
        with pytest.raises(ValueError, match=r"ActionMask\(2\) does not fit the actions"):
            cl.RandomPolicy(spaces(envs.ActionMask(2), actions))


def test_the_mask_is_found_through_a_normalizer_and_in_the_newest_frame():
    env = envs.stack_frames(envs.make(Nim(2), 8, seed=0), 2)
    env.step_with_info([0] * 8)
    pi = cl.RandomPolicy(cl.normalizers.ObservationNormalizer(env), 0)
    assert not pi.act(env.observation)[0].any()


def test_the_wrong_function_names_the_right_one():
    with pytest.raises(TypeError, match=r"use coaxlike\.envs\.from_gymnasium"):
        envs.from_pgx(gymnasium.make_vec("CartPole-v1", 2))
    with pytest.raises(TypeError, match=r"use coaxlike\.envs\.make"):
        envs.from_gymnasium(Nim(3))


def test_a_missing_suite_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pgx", None)
    with pytest.raises(ImportError, match=r"\.\[pgx\]"):
        envs.from_pgx("chess")
