"""Every learner reaches the known values, or the known best policy, of a tiny environment."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box
from scipy.special import logsumexp, softmax
from scipy.stats import entropy, norm

import coaxlike
from coaxlike import td_learning as td
from coaxlike.noise import GaussianNoise
from coaxlike.policy_objectives import DeterministicPG, PPOClip, SoftPG, VanillaPG
from coaxlike.proba_dists import SquashedNormalDist
from coaxlike.regularizers import Temperature
from coaxlike.value_losses import mse
from tests.tables import close, normal_policy, policy_table, q_table, rows, spaces, v_table

# In state 0, action 0 ends the episode with 1, and action 1 moves on with nothing. In state 1,
# action 0 moves back with 0.5, and action 1 ends the episode with 4. The discount is a half.
S, A = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])
R, IN, NEXT = np.array([1, 0, 0.5, 4]), np.array([0, 0.5, 0.5, 0]), np.array([0, 1, 0, 1])
CHAIN = rows(S=S, A=A, Rn=R, In=IN, S_next=NEXT)
POLICY = np.array([[0.75, 0.25], [0.5, 0.5]])
STEPS = 1500


def solve(state_values):
    """The action values, by value iteration."""
    Q = np.zeros((2, 2))
    for _ in range(60):
        Q = (R + IN * state_values(Q)[NEXT]).reshape(2, 2)
    return Q


def under_policy(Q):
    return (POLICY * Q).sum(axis=1)


def soft(alpha):
    return solve(lambda Q: alpha * logsumexp(Q / alpha, axis=1))


def adam(rate=0.05):
    return optax.adam(optax.cosine_decay_schedule(rate, STEPS))


def train(step, **parts):
    coaxlike.Agent(**parts).repeat(step, STEPS)


def all_values(q):
    return (q.batch_mean if isinstance(q, coaxlike.StochasticQ) else q.batch)(np.arange(2))


def probabilities(pi):
    return softmax(pi.batch_dist_params(np.arange(2))["logits"], axis=1)


@pytest.mark.parametrize(
    ("name", "form", "modeltype"),
    [
        ("Sarsa", "plain", 1),
        ("ExpectedSarsa", "categorical", 2),
        ("QLearning", "quantile", 2),
        ("DoubleQLearning", "categorical", 1),
        ("SoftQLearning", "plain", 2),
        ("ClippedDoubleQLearning", "plain", 2),
    ],
)
def test_action_values(name, form, modeltype):
    q = q_table(np.full((2, 2), 3.0), form, modeltype)
    if form == "categorical":
        q.params = jax.tree.map(jnp.zeros_like, q.params)
    q_targ, batch, options = q.copy(), CHAIN, {}
    expected = solve(lambda Q: Q.max(axis=1))
    if name == "Sarsa":  # each row with each next action, weighted by its probability
        batch = jax.tree.map(lambda x: x.repeat(2), CHAIN)
        batch.A_next, batch.W, expected = (
            np.tile([0, 1], 4),
            POLICY[NEXT].ravel(),
            solve(under_policy),
        )
    elif name == "ExpectedSarsa":
        options, expected = {"pi_targ": policy_table(POLICY)}, solve(under_policy)
    elif name == "SoftQLearning":
        expected = soft(1.0)
    options |= {"q_targ_list": [q, q_targ]} if "Clipped" in name else {"q_targ": q_targ}
    learner = getattr(td, name)(q, optimizer=adam(), loss_function=mse, **options)

    def step(agent):
        agent.learner.update(batch)
        agent.q_targ.soft_update(agent.learner.q, 0.1)

    train(step, learner=learner, q_targ=q_targ)
    close(all_values(q), expected, 0.01)


def test_state_values():
    v, batch = v_table([0, 0]), CHAIN.copy()
    batch.W = POLICY.ravel()
    train(lambda agent: agent.learner.update(batch), learner=td.SimpleTD(v, None, adam(), mse))
    close(v.batch(np.arange(2)), under_policy(solve(under_policy)), 1e-3)


@pytest.mark.parametrize("kind", [VanillaPG, PPOClip])
def test_an_actor_finds_the_best_policy_from_its_own_actions(kind):
    pi, v = policy_table(POLICY), v_table([0, 0])

    def step(agent):
        S = np.tile([0, 1], 8)
        A, logP = agent.actor.pi.act(S)
        Rn, In, S_next = (jnp.asarray(x)[2 * S + A] for x in (R, IN, NEXT))
        batch = rows(S=S, A=A, logP=logP, Rn=Rn, In=In, S_next=S_next)
        agent.actor.update(batch, agent.critic.update(batch, return_td_error=True)[1])

    train(step, actor=kind(pi, adam()), critic=td.SimpleTD(v, None, adam(), mse))
    close(probabilities(pi), [[0, 1], [0, 1]], 0.01)
    close(v.batch(np.arange(2)), [2, 4], 0.01)


def test_discrete_sac_reaches_the_soft_optimum_at_the_target_entropy():
    q, pi = q_table(np.zeros((2, 2))), policy_table(POLICY)
    best = softmax(soft(2.0) / 2, axis=1)
    alpha = Temperature(pi, target_entropy=entropy(best, axis=1).mean(), optimizer=adam(0.02))
    learners = [
        td.SoftClippedDoubleQLearning(q, [pi], [q, q], adam(), mse, temperature=alpha),
        SoftPG(pi, [q], adam(), temperature=alpha),
        alpha,
    ]
    train(lambda agent: [f.update(CHAIN) for f in agent.learners], learners=learners)
    close(alpha.value, 2.0, 1e-3)
    close(all_values(q), soft(2.0), 1e-3)
    close(probabilities(pi), best, 1e-3)


# One state, which pays -(a - 1)² for each step, at a discount of a half.
BOX = Box(-3.0, 5.0, (1,))
GRID = np.linspace(-1, 3, 256, dtype=np.float32)
BANDIT = rows(A=GRID[:, None], Rn=-((GRID - 1) ** 2), In=0.5)


def parabola():
    def func(S, A, is_training):
        w = hk.get_parameter("w", (3,), init=jnp.zeros)
        return w[0] + w[1] * (A[:, 0] - 1) + w[2] * (A[:, 0] - 1) ** 2

    return coaxlike.Q(func, spaces(1, BOX), random_seed=0)


@pytest.mark.parametrize("sigma", [None, 0.125])
def test_ddpg_and_td3_find_the_best_action_and_its_value(sigma):
    q, pi = parabola(), normal_policy(BOX, mu=-1.0)
    if sigma is None:
        critic, expected = td.QLearning(q, pi, None, adam(), mse), 0.0
    else:  # noise of deviation 0.5 costs 0.25 in every step but the first
        noise, expected = GaussianNoise(spaces(1, BOX), sigma), -0.25
        critic = td.ClippedDoubleQLearning(q, [pi], [q, q], adam(), mse, target_noise=noise)
    learners = [critic, DeterministicPG(pi, q, adam())]
    train(lambda agent: [f.update(BANDIT) for f in agent.learners], learners=learners)
    close(pi.mode(0), [1.0], 0.01)
    close(q(0, [1.0]), expected, 0.01)


def test_sac_reaches_the_target_entropy_and_the_soft_value():
    # The best policy is normal with variance alpha / 2, and the box is too wide to matter.
    alpha, best = 0.08, norm(1, 0.2)
    q, pi = parabola(), normal_policy(BOX, 0.2, -4.0, SquashedNormalDist(BOX))
    learned = Temperature(pi, initial=0.2, target_entropy=best.entropy(), optimizer=adam(0.02))
    learners = [
        td.SoftClippedDoubleQLearning(q, [pi], [q, q], adam(), mse, temperature=learned),
        SoftPG(pi, [q], adam(), temperature=learned),
        learned,
    ]
    train(lambda agent: [f.update(BANDIT) for f in agent.learners], learners=learners)
    A, _ = pi.act(np.zeros(10_000, int))
    close([A.mean(), A.std()], [1, 0.2], 0.01)
    close(learned.value / alpha, 1, 0.03)
    close(q(0, [1.0]), alpha * best.entropy() - best.var(), 0.005)
