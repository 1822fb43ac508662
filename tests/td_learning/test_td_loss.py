"""What the TD learners make of a target: weights, errors, metrics and gradients."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, MultiDiscrete

import coaxlike
from coaxlike import td_learning as td
from coaxlike import training
from coaxlike.noise import GaussianNoise
from coaxlike.ops import get_transition_batch
from coaxlike.value_losses import huber, mse
from coaxlike.value_transforms import LogTransform
from tests.tables import close, normal_policy, policy_table, q_table, rows, spaces, v_table
from tests.tables import weights_of as table


@pytest.mark.parametrize(
    ("loss", "raw", "expected"),
    [(None, False, [1, -1, 0.3]), (None, True, [5, -5, 0.3]), (mse, False, [5, -5, 0.3])],
)
def test_the_td_error_is_the_slope_of_the_unweighted_loss_or_else_raw(loss, raw, expected):
    learner = td.SimpleTD(v_table([0.0]), loss_function=loss, raw_td_error=raw)
    close(learner.td_error(rows(Rn=[5, -5, 0.3], W=[0, 2, 100])), expected)


def test_a_loss_may_insist_on_weights_and_may_be_replaced():
    learner = td.SimpleTD(v_table([0.0]), loss_function=lambda y, x, w: jnp.mean(w * (y - x) ** 2))
    close(learner.td_error(rows(Rn=3.0, W=5.0)), [6.0])
    learner.loss_function = huber
    close(learner.td_error(rows(Rn=3.0, W=5.0)), [1.0])


def test_no_gradient_flows_into_the_target():
    learner = td.SimpleTD(v_table([0.0, 2.0]), loss_function=mse)
    grads, *_ = learner.grads_and_metrics(rows(Rn=1.0, In=0.5, S_next=1))
    close(grads["~"]["table"], [-2, 0])


def test_td_error_targ_is_online_minus_target_at_any_batch_size():
    learner = td.SimpleTD(v_table([1.0]), v_table([1.5]), optax.sgd(0.0))
    for size in 1, 10:
        close(learner.update(rows(size))["SimpleTD/td_error_targ"], -0.5)


@pytest.mark.parametrize(("size", "compiled_gap"), [(126, -9.5 / 7), (140, -0.5)])
def test_a_compiled_run_measures_td_error_targ_on_every_seventh_row_of_many(size, compiled_gap):
    def step(agent, t):
        return agent, agent.learner.update(batch)

    batch = rows(S=np.sign(np.arange(size) % 7))  # the gap is 0.5 in every seventh row, else 1.5
    learner = td.SimpleTD(v_table([1.0, 0.0]), v_table([1.5, 1.5]), optax.sgd(0.0), mse)
    eager = learner.update(batch)
    close(eager["SimpleTD/td_error_targ"], -9.5 / 7)
    metrics = training.run(step, coaxlike.Agent(learner=learner), 2, progress=False).metrics
    close(metrics["SimpleTD/td_error_targ"][-1], compiled_gap)
    close(metrics["SimpleTD/td_error"][-1], eager["SimpleTD/td_error"])

    agent = coaxlike.Agent(learner=learner)
    close(jax.jit(step)(agent, 0)[1]["SimpleTD/td_error_targ"], -9.5 / 7)
    sweep = jax.tree.map(lambda x: jnp.stack([x, x]), agent)
    metrics = training.run(step, sweep, 2, sweep_axes=1, progress=False).metrics
    close(metrics["SimpleTD/td_error_targ"][-1], [compiled_gap] * 2)


def test_update_gives_the_td_error_from_before_the_step():
    v = v_table([0.0])
    metrics, td_error = td.SimpleTD(v, None, optax.sgd(1.0)).update(rows(Rn=0.5, W=[1, 0]), True)
    close(td_error, [0.5, 0.5])
    close(table(v), [0.25])
    close(metrics["SimpleTD/td_error"], 0.25)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_multidiscrete_critic_is_trained_at_the_exact_mode_of_a_policy(size):
    env = spaces(2, MultiDiscrete([2, 3]))

    def func_pi(S, is_training):
        return {"logits": jnp.array([[0, 0.01]])}, {"logits": jnp.array([[0, 0, 0.01]])}

    def func_q(S, A, is_training):
        return 10 * A[0][:, 1] + A[1][:, 2] + hk.get_parameter("table", (), init=jnp.zeros)

    q, batch = coaxlike.Q(func_q, env), get_transition_batch(env, size, random_seed=size)
    td.QLearning(q, coaxlike.Policy(func_pi, env), None, optax.sgd(1.0), mse).update(batch)
    errors = batch.Rn + batch.In * 11 - 10 * batch.A[:, 0] - (batch.A[:, 1] == 2)
    close(table(q), np.mean(batch.W * errors))


def test_learners_refuse_parts_that_do_not_fit():
    box = Box(-1.0, 1.0, (1,))
    v, q, wide = v_table([0.0]), q_table([[0, 0]]), q_table([[0, 0, 0]])
    c51, pi = q_table([[0, 0]], "categorical"), policy_table([[0.5, 0.5]])
    squeezed = q_table([[0, 0]], "categorical", value_transform=LogTransform())
    q_box, pi_box = (
        coaxlike.Q(lambda S, A, is_training: A[:, 0], spaces(1, box)),
        normal_policy(box),
    )
    noise = GaussianNoise(spaces(1, Box(-2.0, 2.0, (1,))))
    clipped, soft = td.ClippedDoubleQLearning, td.SoftClippedDoubleQLearning
    for error, message, make in [
        (TypeError, "v must be a V or a StochasticV, got Q", lambda: td.SimpleTD(q)),
        (TypeError, "q must be a Q or a StochasticQ, got V", lambda: td.Sarsa(v)),
        (TypeError, "q_targ must be an action-value function", lambda: td.Sarsa(q, v)),
        (ValueError, r"Discrete\(2\), got Discrete\(3\)", lambda: td.Sarsa(q, wide)),
        (TypeError, "q_targ must predict .* got plain values", lambda: td.Sarsa(c51, q)),
        (TypeError, "same transform", lambda: td.Sarsa(c51, squeezed)),
        (TypeError, "optax optimiser", lambda: td.Sarsa(q, optimizer=0.1)),
        (TypeError, "loss_function must be callable", lambda: td.Sarsa(q, loss_function="mse")),
        (TypeError, "must be a Regularizer", lambda: td.Sarsa(q, policy_regularizer=pi)),
        (TypeError, "pi_targ must be a policy", lambda: td.ExpectedSarsa(q, None)),
        (NotImplementedError, "needs Discrete", lambda: td.ExpectedSarsa(q_box, pi_box)),
        (NotImplementedError, "needs Discrete", lambda: td.SoftQLearning(q_box)),
        (ValueError, "temperature", lambda: td.SoftQLearning(q, temperature=0)),
        (TypeError, "needs a pi_targ", lambda: td.QLearning(q_box)),
        (ValueError, "pi_targ must have the actions", lambda: td.DoubleQLearning(q_box, pi)),
        (ValueError, "at least two", lambda: clipped(q, None, [q])),
        (TypeError, "pi_targ_list must be a list", lambda: clipped(q_box, None, [q_box] * 2)),
        (TypeError, "pi_targ_list must be a list", lambda: soft(q, None, [q, q], temperature=1)),
        (
            ValueError,
            "target_noise",
            lambda: clipped(q_box, [pi_box], [q_box] * 2, target_noise=noise),
        ),
    ]:
        with pytest.raises(error, match=message):
            make()
    with pytest.warns(UserWarning, match="pi_targ is not used"):
        td.QLearning(q, pi)
