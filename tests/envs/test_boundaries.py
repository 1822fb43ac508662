"""Nothing crosses a reset, and what an environment gives is kept as it was given."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import coaxlike as cl
from coaxlike.normalizers import ObservationNormalizer, RewardNormalizer
from tests.small import ONE, SPACES, Counter


class Blind(Counter):
    def step(self, action):
        return 0 * ONE, *super().step(action)[1:]


@pytest.mark.parametrize(("kind", "steps"), [(Counter, 1), (Counter, 2), (Blind, 2)])
def test_a_reset_truncates_the_episode_in_a_tracer(kind, steps):
    env = cl.envs.from_gymnasium(kind())
    tracer, found = cl.reward_tracing.NStep(3, 0.5).allocate(env), []
    for t in range(steps + 4):
        if t == steps:
            env.reset()
        batch, valid = tracer.step(env.observation, np.zeros(1, int), 0 * ONE, env.step([0]))
        found += [(batch.Rn.item(), batch.In.item())] if valid else []
    assert found == [*[(1.5, 0.25), (1, 0.5)][-steps:], (1.75, 0.125)]


def test_a_reset_ends_the_return_that_rewards_are_scaled_by():
    env = cl.envs.from_gymnasium(Counter())
    normalizer = RewardNormalizer(env, 1.0)
    assert pytest.approx(1) == normalizer(env.step([0])).R  # one return has no deviation
    normalizer(env.step([0]))
    env.reset()
    normalizer(env.step([0]))
    assert normalizer.variance == pytest.approx(np.var([1, 2, 1]))


def test_observations_can_be_left_out_of_the_statistics():
    normalizer = ObservationNormalizer(SPACES)
    normalizer(np.float32([[[1], [3]], [[50], [5]]]), where=[[True, True], [False, True]])
    assert normalizer.mean == pytest.approx(3)
    with pytest.raises(ValueError, match=r"where must be bools of shape \(2,\)"):
        normalizer(np.ones((2, 1)), where=[True])


class ResetsInTheNextStep(VectorWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.metadata, self.done = {"autoreset_mode": AutoresetMode.NEXT_STEP}, False

    def step(self, A):
        if self.done:
            self.done, no = False, np.zeros(1, bool)
            return self.env.reset()[0], np.zeros(1), no, no, {}
        result = self.env.step(A)
        self.done = result[2][0]
        return result


def test_the_outermost_autoreset_mode_counts():
    inner = SyncVectorEnv([lambda: Counter(2)], autoreset_mode=AutoresetMode.DISABLED)
    env = cl.envs.from_gymnasium(ResetsInTheNextStep(inner))
    outcomes = [env.step([0]) for _ in range(4)]
    assert [x.S_next.item() for x in outcomes if x.valid] == [1, 2, 1]


@pytest.mark.parametrize(
    "space",
    [Discrete(28, start=100, dtype=np.int8), MultiDiscrete([28], np.int8, start=[100])],
)
def test_a_space_may_end_where_its_dtype_does(space):
    inner = Counter()
    inner.action_space, shape = space, (1, *space.shape)
    env = cl.envs.from_gymnasium(inner)
    assert env.step(np.full(shape, 127, np.int8)).S_next == 1
    with pytest.raises(ValueError, match="got 128"):
        env.step(np.full(shape, 128))


@pytest.mark.parametrize("s", [300, 0.5])
def test_an_observation_that_its_dtype_cannot_hold_is_refused(s):
    env = gymnasium.wrappers.TransformObservation(
        Counter(), lambda _: [s], Box(0, 9, (1,), np.uint8)
    )
    with pytest.raises(ValueError, match=f"{s} does not fit the dtype"):
        cl.envs.from_gymnasium(env)


class SpoilsItsAction(Counter):
    action_space = Box(0, 1, (1,))

    def step(self, action):
        action[:] = 9
        return super().step(action)


def test_an_environment_cannot_edit_the_action_that_is_stored():
    def pi(s, return_logp=False):
        return (0.5 * ONE, 0.0) if return_logp else 0.5 * ONE

    class Actor(cl.Worker):
        get_state = set_state = learn = None

        def trace(self, s, a, r, done, logp=0.0, w=1.0):
            self.tracer.add(s, a, r, done)

    actor = Actor(SpoilsItsAction(2), pi=pi, tracer=cl.reward_tracing.NStep(1, 0.5))
    actor.rollout()
    assert actor.tracer.flush().A.tolist() == [[0.5], [0.5]]
    env = cl.wrappers.MetaPolicyEnv(SpoilsItsAction(), pi)
    env.reset()
    assert env.step(action=0)[-1]["a"] == 0.5


@pytest.mark.parametrize("bound", [0.1, np.full(3, np.pi / 10)])
def test_noise_stays_within_bounds_of_64_bits(bound):
    noise = cl.noise.OrnsteinUhlenbeckNoise(sigma=9, min_value=-bound, max_value=bound)
    assert (abs(noise(np.zeros((9, 3)))) <= bound).all()
