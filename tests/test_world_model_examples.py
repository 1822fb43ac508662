"""The examples with world models treat the ends of episodes rightly, wherever a window has them."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose

import coaxlike
from coaxlike import envs, ops
from coaxlike.envs import Outcome
from coaxlike.experience_replay import SequenceBuffer
from coaxlike.proba_dists import CategoricalDist
from tests.examples import load_example

KEY = jax.random.key(0)
dreamer, tdmpc = load_example("dreamer"), load_example("tdmpc")


def window(terminated, truncated, actions=(0, 0, 0)):
    """Replay three steps of reward 1, whose observations count the steps of their episode."""
    buffer, t = SequenceBuffer(8, 0), 0
    for a, *flags in zip(actions, terminated, truncated, strict=True):
        S, ends = np.float32([[t]]), np.array(flags, bool)[:, None]
        outcome = Outcome(S + 1, np.ones(1), *ends, np.ones(1, bool), S[0] + 1, np.array([t + 1]))
        buffer.add(S, np.array([a]), outcome, extras=np.full((1, dreamer.UNITS), 9, np.float32))
        t = 0 if any(flags) else t + 1
    return jax.tree.map(jnp.asarray, buffer.sample_sequences(1, 3, extras="first"))


def any_policy():
    def actor(Z):
        return Z

    actor.rng = KEY
    return {"actor": actor, "dist": SimpleNamespace(sample=lambda X, key: X)}


def test_each_step_of_a_window_has_its_own_termination(monkeypatch):
    monkeypatch.setattr(tdmpc, "GAMMA", 0.5)
    tens = jnp.log(ops.two_hot(ops.symlog(np.full((2, 3, 1), 10)), tdmpc.ATOMS))
    nets = SimpleNamespace(**any_policy(), targets=lambda Z, A: tens)
    for ends, expected in [
        (([0, 0, 1], [0, 0, 0]), [6, 6, 1]),
        (([1, 0, 0], [0, 0, 0]), [1, 6, 6]),
        (([0, 0, 0], [0, 1, 0]), [6, 6, 6]),
    ]:
        steps = window(*ends)
        assert_allclose(tdmpc.td_targets(nets, steps, steps.S_next)[:, 0], expected, rtol=1e-5)


def test_a_model_is_not_trained_across_the_end_of_an_episode():
    def head(Z, A):
        return jnp.zeros((*Z.shape[:-1], len(tdmpc.ATOMS)))

    def critics(Z, A):
        return jnp.stack([head(Z, A)] * 2)

    model = {"encoder": lambda S: S, "dynamics": lambda Z, A: Z + 1, "reward": head}
    nets = SimpleNamespace(**any_policy(), qs=critics, targets=critics, **model)
    loss = jax.jit(lambda steps: tdmpc.model_loss(nets, steps))
    for ends in ([0, 1, 0], [0, 0, 0]), ([0, 0, 0], [0, 1, 0]):
        value, losses, (_, W) = loss(window(*ends))
        assert W[:, 0].tolist() == [1, 0.5, 0] and losses["consistency"][2] > 0
        assert_allclose(value, 0.2 * np.log(len(tdmpc.ATOMS)) * 1.5 / 3, rtol=1e-5)


def summing_model():
    """A model whose recurrent state adds up the actions, and whose latent shows its parity."""

    def encoder(H, S):
        return 100 * jax.nn.one_hot(H[:, :1].astype(int) % 2, 2)

    return {
        "encoder": encoder,
        "core": lambda H, Z, A: H + A[:, 1:],
        "actor": lambda H, Z: {"logits": jnp.tile(jnp.float32([0, 100]), (len(H), 1))},
        "dist": CategoricalDist(Discrete(2)),
    }


def test_in_replay_the_first_latent_of_an_episode_does_not_depend_on_the_action_before_it():
    nets = SimpleNamespace(**summing_model())
    observe = jax.jit(lambda steps: dreamer.observe(nets, KEY, steps))
    for a in 0, 1:
        (H, Z, _), H_next = observe(window([1, 0, 0], [0, 0, 0], actions=(a, 1, 0)))
        assert H[:, 0, 0].tolist() == [0, 0, 1] and Z[:, 0, 1].tolist() == [0, 0, 1]
        assert H_next[:, 0, 0].tolist() == [a, 1, 1]  # the ending is predicted from its own action


def test_in_acting_the_first_latent_of_an_episode_does_not_depend_on_the_action_before_it():
    env = envs.make("CartPole-v1", 2)
    pi = coaxlike.Controller(dreamer.act, summing_model(), env, initial_carry=dreamer.no_memory)
    for starts in [True, True], [True, False]:
        pi.act(env.observation, starts)
    assert pi.carry[:, 0].tolist() == [1, 2]
