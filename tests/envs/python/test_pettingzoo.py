"""The adapter against PettingZoo itself."""

from functools import partial

import gymnasium
import jax
import numpy as np
import pettingzoo
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from mpe2 import simple_spread_v4
from pettingzoo.utils.conversions import turn_based_aec_to_parallel

import coaxlike as cl
from coaxlike import envs, ops, training
from tests.envs.teams.games import at, rollout, stacked

SPREAD = "mpe2:mpe/simple_spread_v4"


def play(env, num_steps):
    def step(agent):
        S = agent.env.observation
        A, _ = agent.pi.act(S)
        return S, A, agent.env.step_by_agent(A)

    agent = cl.Agent(env=env, pi=cl.RandomPolicy(envs.each_agent(env), 0))
    return jax.device_get(training.collect(agent, step, num_steps))


@pytest.mark.parametrize(
    ("name", "compiled", "options"),
    [
        ("simple_spread_v4", True, {}),
        ("simple_spread_v4", False, {}),
        ("simple_speaker_listener_v4", True, {}),
        ("simple_speaker_listener_v4", False, {"continuous_actions": True}),
    ],
)
def test_the_trajectory_is_that_of_pettingzoo(name, compiled, options):
    options = {"max_cycles": 3, **options}
    env = envs.from_pettingzoo(f"mpe2:mpe/{name}", 2, seed=5, compiled=compiled, **options)
    record = play(env, 7)
    assert record[2].game.truncated.sum() == 4 and not record[2].game.terminated.any()
    for row in range(2):
        game = pettingzoo.make("parallel", f"mpe/{name}", **options)
        seen, names = game.reset(seed=5 + row)[0], game.possible_agents

        def check(s, seen, game=game, names=names):
            for padded, own in zip(s["observation"], map(seen.get, names), strict=True):
                assert padded.tolist() == [*own, *[0] * (len(padded) - len(own))]
            assert s["state"].tolist() == game.state().tolist() and s["alive"].all()

        for t in range(7):
            s, a, outcome = at(record, (t, row))
            check(s, seen)
            own = (
                x[tuple(map(slice, game.action_space(k).shape))]
                for k, x in zip(names, a, strict=True)
            )
            seen, *results, _ = game.step(dict(zip(names, own, strict=True)))
            check(outcome.S_next, seen)
            for got, expected in zip(outcome[1:4], results, strict=True):
                np.testing.assert_allclose(got, [expected[k] for k in names], rtol=1e-6)
            assert outcome.valid.all() and pytest.approx(outcome.R.mean()) == outcome.game.R
            seen = seen if game.agents else game.reset()[0]


class Shifts(pettingzoo.ParallelEnv):
    """Each agent has a shift ``(first, last, terminates)``, and gets 1 for each step of it."""

    metadata = {"name": "shifts"}  # noqa: RUF012

    def __init__(self, shifts):
        self.shifts, self.possible_agents = shifts, list(shifts)

    def observation_space(self, agent):
        if agent == "A":
            return Dict(observation=Box(0, 9, (1,)), action_mask=MultiBinary(3))
        return Box(0, 9, (1,))

    def action_space(self, agent):
        return Discrete(3)

    def show(self, names):
        t = np.float32([self.t + 1])
        seen = {k: {"observation": t, "action_mask": [1, 0, 1]} if k == "A" else t for k in names}
        return seen, {k: {"action_mask": [1, 1, 0], "time": self.t} for k in names}

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, [k for k, shift in self.shifts.items() if shift[0] == 0]
        return self.show(self.agents)

    def step(self, actions):
        assert list(actions) == self.agents and all(type(a) is int for a in actions.values())
        self.t += 1
        on = {k: shift for k, shift in self.shifts.items() if shift[0] <= self.t <= shift[1]}
        ended = {k: self.t == last and terminates for k, (_, last, terminates) in on.items()}
        cut = {k: self.t == last and not terminates for k, (_, last, terminates) in on.items()}
        self.agents = [k for k in on if not (ended[k] or cut[k])]
        seen, infos = self.show(on)
        return seen, {k: float(k in actions) for k in on}, ended, cut, infos


@pytest.mark.parametrize("compiled", [False, True])
def test_agents_leave_and_join_while_the_game_goes_on(compiled):
    shifts = {"A": (0, 2, True), "B": (0, 4, False), "C": (1, 3, False)}
    env = envs.from_pettingzoo(Shifts, 2, compiled=compiled, shifts=shifts)
    S, starts, outcome = at(rollout(env, 5), np.s_[:, 1])
    assert starts.tolist() == [1, 0, 0, 0, 1] and outcome.game.truncated.tolist() == [0, 0, 0, 1, 0]
    valid = [[1, 1, 0, 0, 1], [1] * 5, [0, 1, 1, 0, 0]]
    assert outcome.valid.T.tolist() == valid == S["alive"].T.tolist() == outcome.R.T.tolist()
    assert np.argwhere(outcome.terminated).tolist() == [[1, 0]]
    assert np.argwhere(outcome.truncated).tolist() == [[2, 2], [3, 1]]
    G = ops.n_step_returns(outcome.R, np.full((5, 3), 10), *outcome[2:4], 0.9, 1)
    np.testing.assert_allclose([G[1, 0], G[3, 1], G[2, 2]], [1, 10, 10], rtol=1e-6)

    final = outcome.S_next
    assert final["observation"][:4, :, 0].tolist() == [[2, 2, 2], [3, 3, 3], [0, 4, 4], [0, 5, 0]]
    assert final["alive"][3].tolist() == [0, 1, 0] and final["state"][3].tolist() == [0, 5, 0]
    assert S["action_mask"][0].tolist() == [[1, 0, 1], [1, 1, 0], [1, 0, 0]]
    pi = cl.RandomPolicy(env, 0)
    assert training.evaluate(pi, env, 3, by_agent=True).tolist() == [[2, 4, 2]] * 3


def test_a_game_terminates_with_its_last_agent_and_passes_on_its_info():
    class WithState(Shifts):
        def state(self):
            return np.array([self.t, 7])

    game = WithState({"A": (0, 1, False), "B": (0, 2, True)})
    env = envs.from_pettingzoo(game, compiled=True, info=["time"])
    outcome, info = stacked([env.step_with_info([[0, 0]]) for _ in range(2)])
    assert outcome.terminated.ravel().tolist() == [0, 1] and not outcome.truncated.any()
    assert outcome.S_next["state"].tolist() == [[[1, 7]], [[2, 7]]]
    assert info["agents"]["B"]["time"].ravel().tolist() == [1, 2]


@pytest.mark.slow
def test_a_sweep_has_games_of_its_own_and_a_dump_plays_on():
    def make(seed):
        return cl.Agent(env=envs.from_pettingzoo(SPREAD, 2, seed=seed, compiled=True))

    A = np.ones((2, 3), int)
    R = jax.vmap(lambda seed: make(seed).env.step_by_agent(A).R)(np.array([3, 30]))
    assert R[1].tolist() == make(30).env.step_by_agent(A).R.tolist() != R[0].tolist()
    assert cl.utils.loads(cl.utils.dumps(make(0).env)).step_by_agent(A).valid.all()


def test_input_of_the_wrong_form_is_refused():
    turns = partial(pettingzoo.make, "aec", "classic/tictactoe_v3")
    for game in "classic/tictactoe_v3", turns, turns(), turn_based_aec_to_parallel(turns()):
        with pytest.raises(TypeError, match="players take turns"):
            envs.from_pettingzoo(game)
    with pytest.raises(TypeError, match=r"pettingzoo\.make\('parallel'"):
        envs.from_pettingzoo(simple_spread_v4.env())
    with pytest.raises(TypeError, match="from_gymnasium"):
        envs.from_pettingzoo(partial(gymnasium.make, "CartPole-v1"))
    with pytest.raises(ValueError, match="name that first"):
        envs.from_pettingzoo("simple_spread_v4")
    game = simple_spread_v4.parallel_env()
    for adapter in envs.from_gymnasium, envs.make:
        with pytest.raises(TypeError, match="from_pettingzoo"):
            adapter(game)
    with pytest.raises(ValueError, match="num_envs is 2, but env holds 1"):
        envs.from_pettingzoo(game, 2)
    with pytest.raises(TypeError, match="options go with a name"):
        envs.from_pettingzoo(game, N=2)
    with pytest.raises(ValueError, match="expected actions in"):  # the speaker has three
        envs.from_pettingzoo("mpe2:mpe/simple_speaker_listener_v4").step([[3, 3]])
