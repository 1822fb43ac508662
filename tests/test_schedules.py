import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from coaxlike.schedules import (
    CosineDecay,
    ExponentialDecay,
    PiecewiseConstant,
    StepwiseLinearFunction,
)

BILLION = 10**9
LINE = StepwiseLinearFunction((-10, 1), (10, 0), (20, 5))
REFERENCES = {
    LINE: lambda t: np.interp(t, [-10, 10, 20], [1, 0, 5]),
    PiecewiseConstant((0, 1), (10, 0.5)): optax.piecewise_constant_schedule(1.0, {10: 0.5}),
    ExponentialDecay(2, 0.02, 20): optax.exponential_decay(2.0, 20, 0.01, end_value=0.02),
    CosineDecay(2, 0.5, 20): lambda t: optax.cosine_decay_schedule(2.0, 20, 0.25)(t.clip(0)),
}
every_schedule = pytest.mark.parametrize("schedule", REFERENCES, ids=repr)


def in_every_form(schedule, steps):
    steps = np.array(steps)
    return [schedule(t) for t in steps.tolist()], schedule(steps), schedule(jnp.asarray(steps))


@every_schedule
def test_agrees_with_the_reference_in_every_form(schedule):
    expected = REFERENCES[schedule](np.arange(-15, 25))
    numbers, host, device = forms = in_every_form(schedule, range(-15, 25))
    assert_allclose(forms, [expected] * 3, rtol=1e-5, atol=1e-7)
    assert {type(x) for x in [*numbers, schedule(np.int8(3)), schedule(np.float32(3))]} == {float}
    assert (type(host), host.dtype, device.dtype) == (np.ndarray, np.float64, np.float32)


@given(st.lists(st.floats(-30, 30, width=32), min_size=3, max_size=3))
def test_fractional_steps(steps):
    assert_allclose(in_every_form(LINE, steps), [REFERENCES[LINE](steps)] * 3, atol=1e-5)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (StepwiseLinearFunction((BILLION, 0), (BILLION + 4, 1)), [0, 0, 0.25]),
        (StepwiseLinearFunction((0, 1), (BILLION + 1, 0)), [2e-9, 1e-9, 0]),
        (StepwiseLinearFunction((0, 0), (2**32, 2**32)), [BILLION] * 3),
        (PiecewiseConstant((0, 1), (BILLION + 1, 2)), [1, 1, 2]),
        (ExponentialDecay(1, 1e-8, 2 * BILLION), [1e-4] * 3),
        (CosineDecay(1, 0, BILLION + 1), (np.pi / 2 * np.array([2e-9, 1e-9, 0])) ** 2),
    ],
)
def test_it_is_accurate_at_a_billion_steps(schedule, expected):
    steps = [BILLION - 1, BILLION, BILLION + 1]
    assert_allclose(in_every_form(schedule, steps), [expected] * 3, rtol=1e-5)


def test_what_is_not_finite():
    schedule = StepwiseLinearFunction((0, 1), (10, 2), (20, np.inf))
    steps, expected = [np.nan, -np.inf, 10, 11, np.inf], [np.nan, 1, 2, np.inf, np.inf]
    assert_array_equal(in_every_form(schedule, steps), [expected] * 3)


@every_schedule
def test_it_is_a_learning_rate(schedule):
    optimizer = optax.sgd(schedule)

    def step(state, _):
        return optimizer.update(jnp.float32(-1), state)[::-1]

    _, updates = jax.jit(lambda: jax.lax.scan(step, optimizer.init(0.0), length=25))()
    assert_allclose(updates, schedule(np.arange(25)), rtol=1e-5)


def test_optax_can_inject_it():
    optimizer = optax.inject_hyperparams(optax.sgd)(LINE)
    x = np.float32(1)
    assert jax.jit(lambda: optimizer.update(x, optimizer.init(x))[0])() == -0.5


def test_a_python_number_never_reaches_jax():
    with jax.transfer_guard("disallow_explicit"):
        assert LINE(15) == 2.5


@every_schedule
def test_schedules_pickle_and_compare_by_value(schedule):
    clone = pickle.loads(pickle.dumps(schedule))
    assert [other for other in REFERENCES if other == clone] == [schedule]
    assert (hash(clone), clone(7)) == (hash(schedule), schedule(7))


def test_knots_may_be_numbers_of_any_kind():
    assert StepwiseLinearFunction([np.int64(0), np.float32(1)], [1e6, 0])(250_000) == 0.75


@pytest.mark.parametrize(
    ("cls", "args", "error"),
    [
        (StepwiseLinearFunction, [(0, 1)], TypeError),
        (StepwiseLinearFunction, [(0, 1), 2], TypeError),
        (StepwiseLinearFunction, [(0, 1), (1, "2")], TypeError),
        (StepwiseLinearFunction, [(0, 1), (0, 2)], ValueError),
        (StepwiseLinearFunction, [(0, 1), (np.inf, 2)], ValueError),
        (PiecewiseConstant, [], TypeError),
        (PiecewiseConstant, [(0, np.nan)], ValueError),
        (ExponentialDecay, [1, 0, 10], ValueError),
        (CosineDecay, [1, 0, 0], ValueError),
    ],
)
def test_bad_arguments(cls, args, error):
    with pytest.raises(error, match="got"):
        cls(*args)
