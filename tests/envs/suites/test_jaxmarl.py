"""The adapter against JaxMARL itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import coaxlike as cl
from coaxlike import envs, ops
from tests.envs.suites.playing import assert_same, assert_survives_storage, play, replay
from tests.envs.teams.games import at, rollout, stacked

jaxmarl = pytest.importorskip("jaxmarl")
pytestmark = pytest.mark.slow


def beside_the_game(env, steps):
    """What the adapter gives, and what ``step_env`` does before and after each of its steps."""
    game = env.dynamics.env

    def in_order(values):
        rows = [jnp.asarray(values[name]) for name in game.agents]
        size = max(row.size for row in rows)
        return jnp.stack([jnp.pad(row.ravel(), (0, size - row.size)) for row in rows])

    def result(seen, state, rewards, dones):
        found = {"R": in_order(rewards)[:, 0], "done": in_order(dones)[:, 0]}
        found |= {"seen": in_order(seen), "game": state, "over": dones["__all__"]}
        if "world_state" in seen:
            found |= {"state": seen["world_state"], "mask": in_order(game.get_avail_actions(state))}
        return found

    def reset(key):
        names = [*game.agents, "__all__"]
        return result(*game.reset(key), dict.fromkeys(names, 0.0), dict.fromkeys(names, False))

    def step(key, last, a):
        actions = dict(zip(game.agents, a, strict=True))
        return result(*game.step_env(key, last["game"], actions)[:4])

    first, got = play(env, steps)
    before, after = replay(first, got, reset, step, lambda x: x["over"])
    for S, own in (got["S"], before), (got["outcome"].S_next, after):
        assert_same(S["observation"].reshape(own["seen"].shape), own["seen"], 1e-4)
        if "state" in own:
            assert_same(S["state"], own["state"], 1e-4)
            assert_same(S["action_mask"], own["mask"])
    assert_same(got["info"]["rewards"], after["R"], 1e-4)
    assert_same(got["outcome"].R, after["R"].mean(axis=-1), 1e-4)
    assert_same(got["outcome"].done, after["over"])
    return got["S"], got["outcome"], got["info"], after


def test_spread_is_truncated_after_26_steps_and_its_state_is_all_observations():
    env = envs.from_jaxmarl("MPE_simple_spread_v3", 2, seed=0)
    S, outcome, info, _ = beside_the_game(env, 30)
    assert (
        outcome.episode_length[outcome.truncated].tolist()
        == [26, 26]
        == [env.max_episode_steps] * 2
    )
    assert not outcome.terminated.any() and not info["terminated"].any()
    assert_same(info["truncated"].all(axis=-1), outcome.truncated)
    assert outcome.S_next["alive"].all() and info["valid"].all() and S["action_mask"].all()
    assert_same(S["state"], S["observation"].reshape(30, 2, 54))


def test_a_speaker_and_a_listener_differ_in_both_spaces():
    env = envs.from_jaxmarl("MPE_simple_speaker_listener_v4", 2, seed=0, max_steps=3)
    S, *_ = beside_the_game(env, 6)
    assert S["action_mask"][0, 0].tolist() == [[1, 1, 1, 0, 0], [1] * 5]
    assert S["state"].shape == (6, 2, 3 + 11)
    assert envs.each_agent(env).names == ("speaker_0", "listener_0")


def test_a_dead_unit_of_smax_cannot_act_but_its_return_goes_on():
    env = envs.from_jaxmarl("HeuristicEnemySMAX", 16, seed=0, scenario="3m", max_steps=15)
    S, outcome, info, after = beside_the_game(env, 34)
    units = after["game"].state.unit_alive
    is_decided = ~units[..., :3].any(axis=-1) | ~units[..., 3:].any(axis=-1)
    assert_same(outcome.terminated, is_decided)
    assert_same(outcome.S_next["alive"], ~after["done"])
    assert outcome.truncated.any() and (is_decided & (outcome.episode_length == 16)).any()
    assert info["valid"].all() and info["rewards"][S["alive"] == 0].any()
    for flag in "terminated", "truncated":
        assert_same(info[flag], getattr(outcome, flag)[..., None].repeat(3, axis=-1))


@pytest.mark.filterwarnings("ignore:OvercookedV2")
def test_overcooked_has_the_shape_that_it_gives_and_its_shaped_rewards_by_agent():
    def step(seed):  # traced, as in a sweep
        env = envs.from_jaxmarl("overcooked", 3, seed=seed, max_steps=7)
        assert env.max_episode_steps == 7
        return env.step_with_info(np.zeros((3, 2), int))

    outcome, info = jax.eval_shape(jax.vmap(step), np.arange(1))
    seen = outcome.S_next["observation"]
    assert seen.dtype == np.uint8 and seen.shape == (1, 3, 2, 4, 5, 26)
    assert info["shaped_reward"].shape == (1, 3, 2)


def test_a_prisoner_who_speaks_at_the_last_step_terminates_the_game(tmp_path):
    env = envs.from_jaxmarl("switch_riddle", 2, seed=0)
    for _ in range(5):
        assert not env.step(np.zeros((2, 3), int)).done.any()
    outcome = env.step([[0] * 3, [2] * 3])
    assert outcome.truncated.tolist() == [1, 0] and outcome.terminated.tolist() == [0, 1]
    assert_survives_storage(
        env, lambda: envs.from_jaxmarl("switch_riddle", 2), np.ones((2, 3), int), tmp_path
    )


@pytest.mark.filterwarnings("ignore")
def test_a_robot_of_jaxnav_that_crashes_terminates_alone():
    """In an empty room, one robot drives at a wall and the other stands still until time is up."""
    game = jaxmarl.make("jaxnav", num_agents=2, max_steps=30, evaporating=True, rew_lambda=1)
    seen, start = jax.eval_shape(game.reset, jax.random.key(0))
    seen, start = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), (seen, start))
    room = np.pad(start.map_data[1:-1, 1:-1], 1, constant_values=1)
    places = np.float32([[len(room) - 2, 2], [2, 2]])
    start = start.replace(map_data=room, pos=places, goal=places + np.float32([0, 2]))
    game.reset = lambda key: (seen, start)  # its own takes long to compile

    env = envs.from_jaxmarl(game)
    outcome = at(stacked([env.step_by_agent([[[1, 0], [0, 0]]]) for _ in range(30)]), np.s_[:, 0])
    [[crash, robot]] = np.argwhere(outcome.terminated)
    assert robot == 0 and outcome.R[crash, 0] < -1
    assert outcome.valid.sum(axis=0).tolist() == [crash + 1, 30] and crash < 29
    assert np.argwhere(outcome.truncated).tolist() == [[29, 1]] and outcome.game.truncated[29]
    assert outcome.S_next["alive"][29].tolist() == [0, 1]
    game.rew_lambda = 0.5  # now it shares in the other's rewards, so its return must go on
    assert envs.from_jaxmarl(game).dynamics._done_ends_return is False


class Relay(jaxmarl.environments.MultiAgentEnv):
    """The first agent is done after two steps, and time is up after four."""

    def __init__(self, later_reward=0.0):
        super().__init__(2)
        self.max_steps, self.later_reward = 4, later_reward
        self.action_spaces = dict.fromkeys(self.agents, jaxmarl.environments.spaces.Discrete(2))

    def reset(self, key):
        return dict.fromkeys(self.agents, jnp.zeros(1)), 0

    def step_env(self, key, t, actions):
        rewards = {"agent_0": jnp.where(t < 2, 1, self.later_reward), "agent_1": 1.0}
        dones = {"agent_0": t >= 1, "agent_1": t >= 3, "__all__": t >= 3}
        return dict.fromkeys(self.agents, jnp.ones(1) + t), t + 1, rewards, dones, {}


def test_one_agents_ending_is_not_taken_for_all():
    _, starts, outcome = at(rollout(envs.from_jaxmarl(Relay()), 5), np.s_[:, 0])
    assert starts.tolist() == [1, 0, 0, 0, 1] and outcome.valid[:4].sum(axis=0).tolist() == [2, 4]
    G = ops.n_step_returns(outcome.R, np.full((5, 2), 10), *outcome[2:4], 0.9, 1)
    assert_same([G[1, 0], G[3, 1]], [1, 10], 1e-5)
    assert outcome.S_next["alive"][3].tolist() == [0, 1]

    info = envs.from_jaxmarl(Relay(), max_episode_steps=1).step_with_info([[0, 0]])[1]
    assert info["truncated"].all()


def test_a_reward_that_follows_done_needs_a_return_that_goes_on():
    with pytest.raises(ValueError, match="done_ends_return=False"):
        rollout(envs.from_jaxmarl(Relay(5.0)), 3)
    env = envs.from_jaxmarl(Relay(5.0), done_ends_return=False)
    S, _, outcome = at(rollout(env, 4), np.s_[:, 0])
    assert S["alive"][:, 0].tolist() == [1, 1, 0, 0]
    assert outcome.valid.all() and outcome.truncated[3].all()
    assert cl.training.evaluate(cl.RandomPolicy(env), env, 1, by_agent=True).tolist() == [[12, 4]]


def test_input_of_the_wrong_form_is_refused():
    from jaxmarl.wrappers.baselines import LogWrapper  # noqa: PLC0415

    for args, options, error, message in [
        (["hanabi"], {}, TypeError, "players take turns"),
        ([object.__new__(jaxmarl.environments.InTheGrid)], {}, TypeError, "STORM"),
        (["spread"], {}, ValueError, "MPE_simple_spread_v3"),
        (["SMAX"], {"scenario": "4m"}, ValueError, "no map '4m'"),
        ([LogWrapper(Relay())], {}, TypeError, "has a LogWrapper"),
        ([Relay()], {"max_steps": 3}, TypeError, "options go with a name"),
        ([envs.make("CartPole-v1")], {}, TypeError, "VectorEnv already"),
    ]:
        with pytest.raises(error, match=message):
            envs.from_jaxmarl(*args, **options)
    with pytest.raises(TypeError, match="from_jaxmarl"):
        envs.make(Relay())
