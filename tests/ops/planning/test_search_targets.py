"""MuZero's targets and the loss of a search's policy, against values derived on paper."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from coaxlike import ops
from tests.test_jax_settings import STRICT, settings

T, K, N, GAMMA = 6, 4, 2, 0.5


def test_a_masked_logit_adds_nothing_to_the_loss_or_its_gradient():
    loss = jax.value_and_grad(lambda z: ops.softmax_cross_entropy(z, np.float32([1, 0])))
    value, gradient = loss(np.float32([0, -np.inf]))
    assert value == 0 and gradient.tolist() == [0, 0]
    assert ops.softmax_cross_entropy([0, -np.inf], [0.5, 0.5]) == np.inf


def test_the_cross_entropy_is_scipys_and_a_row_of_no_weight_may_hold_anything():
    logits = np.float32([[1, 2, -np.inf], [np.nan, 0, 0], [-np.inf] * 3])
    probas, W = np.float32([[0.25, 0.75, 0]] * 3), np.float32([2, 0, 0])
    losses = ops.softmax_cross_entropy(logits, probas, W)
    np.testing.assert_allclose(losses, [-2 * log_softmax([1, 2]) @ [0.25, 0.75], 0, 0], rtol=1e-6)
    slopes = jax.grad(lambda *x: ops.softmax_cross_entropy(*x, W).sum(), (0, 1))(logits, probas)
    np.testing.assert_allclose(slopes[0][0], 2 * (softmax(logits[0]) - probas[0]), atol=1e-6)
    assert not slopes[0][1:].any() and not slopes[1].any()
    with pytest.raises(ValueError, match=r"probas must have the shape \(3, 3\)"):
        ops.softmax_cross_entropy(logits, probas[0])


@pytest.mark.parametrize(
    ("terminated", "V", "V_weight", "step_weight"),
    [
        (True, [1 + 2 / 2, 2, 0, 0, 0], [1, 1, 1, 1, 1], [1, 1, 1, 1]),
        (False, [1 + 2 / 2 + 8 / 4, 2 + 8 / 2, 8, 0, 0], [1, 1, 1, 0, 0], [1, 1, 0, 0]),
    ],
)
def test_nothing_of_the_next_episode_is_a_target(terminated, V, V_weight, step_weight):
    ends, unknown = np.arange(T) == 1, [np.nan] * (T - 2)
    policy = np.float32([1, 1, *unknown])[:, None] * [0.25, 0.75]
    steps = [1, 2, *unknown], [4, 8, *unknown], ends & terminated, ends
    targets = ops.muzero_targets(*steps, GAMMA, N, policy=policy, num_steps=K)
    assert (targets.V.tolist(), targets.V_weight.tolist()) == (V, V_weight)
    assert (targets.R.tolist(), targets.step_weight.tolist()) == ([1, 2, 0, 0], step_weight)
    assert targets.terminated.tolist() == [False] + [terminated] * 3
    assert targets.policy.tolist() == [[0.25, 0.75]] * 2 + [[0, 0]] * 3
    assert targets.policy_weight.tolist() == [1, 1, 0, 0, 0]


def by_hand(R, V_next, terminated, truncated, player, next_player):
    """The value and its weight at each position of one window."""
    last = next((t for t in range(T) if terminated[t] or truncated[t]), T)
    for k in range(K + 1):
        if k <= last:
            end = min(k + N - 1, last)
            G = sum(
                GAMMA ** (t - k) * R[t] * (-1) ** (player[t] + player[k]) for t in range(k, end + 1)
            )
            sign = (-1) ** (next_player[end] + player[k])
            yield G + (not terminated[end]) * sign * GAMMA ** (end + 1 - k) * V_next[end], 1
        else:
            yield (0, 1) if terminated[last] else (V_next[last], 1) if k == last + 1 else (0, 0)


@given(seed=st.integers(0, 2**30))
def test_the_values_of_a_batch_of_games_are_those_of_a_loop(seed):
    rng = np.random.default_rng(seed)
    steps = *rng.normal(size=(2, T, 5)), *(rng.random((2, T, 5)) < 0.15)
    players = rng.integers(2, size=(T + 1, 5))
    turns = {"player": players[:-1], "next_player": players[1:]}
    targets = ops.muzero_targets(*steps, GAMMA, N, policy=np.ones((T, 5, 1)), num_steps=K, **turns)
    expected = [list(by_hand(*(x[:, i] for x in (*steps, *turns.values())))) for i in range(5)]
    np.testing.assert_allclose([targets.V, targets.V_weight], np.transpose(expected), atol=1e-5)


def test_the_targets_have_no_gradient_and_wrong_shapes_are_named():
    x, never = np.ones(3, "f"), np.zeros(3, bool)

    def targets(x=x, policy=x[:, None], num_steps=2, **turns):
        return ops.muzero_targets(
            x, x, never, ~never, 1, 1, policy=policy, num_steps=num_steps, **turns
        )

    def total(x):
        return sum(1.0 * part.sum() for part in targets(x, x[:, None]))

    assert not jax.jit(jax.grad(total))(x).any()
    with settings(**STRICT):
        strict = jax.eval_shape(lambda x: targets(x, player=never, next_player=never), np.int32(x))
    assert strict.V.dtype == strict.R.dtype == np.float32
    with pytest.raises(ValueError, match="3 unrolled steps need windows of at least 4"):
        targets(num_steps=3)
    with pytest.raises(ValueError, match="and then an axis of actions"):
        targets(policy=x)
    with pytest.raises(TypeError, match="pass both or neither"):
        targets(player=never)
