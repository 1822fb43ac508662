"""What a CPU gets in place of some operations gives the same results."""

import re
from collections import Counter
from functools import partial
from unittest import mock

import chex
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from coaxlike import Agent, training
from coaxlike._compat import options
from coaxlike.core.tuning import whole_call, whole_loop
from tests.test_jax_settings import STRICT, settings

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU is tuned")

KEY = jax.random.key(3)
RNG = np.random.default_rng(0)


def program(function, args, is_eager=False):
    def donating(_, *args):
        return function(*args)

    return whole_call(donating) if is_eager else whole_loop(donating, None, *args)


def tuned(function, is_eager=False):
    return lambda *args: program(function, args, is_eager)(None, *args)


def operations(lowered):
    return Counter(re.findall(r"stablehlo\.(\w+)", lowered.as_text()))


def tuned_operations(function, *args):
    return operations(program(function, args).lower(None, *args))


def is_rewritten(function, *args):
    return tuned_operations(function, *args) != operations(jax.jit(function).lower(*args))


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("terms", "axes"),
    [(0, (1, 0)), (1, (1, 0)), (4, (0, 0)), (4, (0, 1)), (4, (1, 0)), (4, (1, 1)), (128, (0, 0))],
)
@pytest.mark.parametrize("sides", [(5, 7), (7, 5)])
def test_a_product_is_that_of_numpy(terms, sides, axes):
    x, y = (np.moveaxis(normal(terms, n), 0, axis) for n, axis in zip(sides, axes, strict=True))
    with settings(**STRICT):
        product = tuned(partial(jnp.tensordot, axes=axes))(x, y)
    np.testing.assert_allclose(product, np.tensordot(np.float64(x), y, axes), atol=1e-4)


def test_the_gradient_of_a_network_is_the_same_in_its_new_form():
    network = hk.without_apply_rng(hk.transform(lambda X: hk.nets.MLP([16, 8, 2])(X)))
    X = normal(128, 3)
    params = network.init(KEY, X)
    gradient = jax.grad(lambda params, X: jnp.square(network.apply(params, X)).mean())
    close = partial(np.testing.assert_allclose, atol=1e-6)
    jax.tree.map(close, tuned(gradient)(params, X), jax.jit(gradient)(params, X))
    assert is_rewritten(gradient, params, X)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.int32, jnp.complex64])
def test_products_of_other_dtypes_are_left(dtype):
    x = jnp.ones((8, 2), dtype)
    assert not is_rewritten(jnp.dot, x, x.T)


def test_a_product_with_its_own_algorithm_is_left():
    dot, x = partial(jnp.dot, precision="F32_F32_F32"), normal(8, 2)
    assert not is_rewritten(dot, x, x.T)


def test_a_chain_of_narrow_products_is_left():
    assert not is_rewritten(lambda x, w: x @ w @ w @ w, normal(8, 3), normal(3, 3))


def test_a_product_over_explicitly_sharded_rows_is_left():
    mesh = jax.make_mesh((4,), ("rows",), (AxisType.Explicit,))
    x = normal(128, 3)
    with jax.set_mesh(mesh):
        gram = tuned(lambda x: jnp.einsum("ni,nj->ij", x, x, out_sharding=P()), is_eager=True)
        found = gram(jax.device_put(x, NamedSharding(mesh, P("rows"))))
    np.testing.assert_allclose(found, x.T @ x, atol=1e-3)


def mask(key):
    return jax.random.bernoulli(key, 0.5, (64, 64))


def in_old_threefry(key):
    with jax.threefry_partitionable(False):
        return mask(key)


PLACES = {
    "alone": mask,
    "vmap": lambda key: jax.vmap(mask)(jnp.stack([key, KEY])),
    "cond": lambda key: jax.lax.cond(mask(KEY)[0, 0], mask, lambda key: ~mask(key), key),
    "scan": lambda key: jax.lax.map(mask, jnp.stack([key, KEY])),
    "while": lambda key: jax.lax.while_loop(
        lambda x: ~x.any(), lambda x: mask(key), np.zeros((64, 64), bool)
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_large_draw_has_the_same_bits_and_no_loop_of_its_own(place):
    function, key = PLACES[place], jax.random.key(1)
    np.testing.assert_array_equal(tuned(function)(key), function(key))
    assert tuned_operations(function, key)["while"] == (place in ("scan", "while"))


def test_small_draws_for_many_keys_are_left():
    assert not is_rewritten(jax.vmap(jax.random.uniform), jax.random.split(KEY, 4096))


@pytest.mark.parametrize(
    ("function", "impl"), [(mask, "rbg"), (in_old_threefry, "threefry2x32")], ids=["rbg", "old"]
)
def test_other_generators_keep_their_bits(function, impl):
    key = jax.random.key(1, impl=impl)
    np.testing.assert_array_equal(tuned(function)(key), function(key))


def test_with_jit_disabled_a_function_sees_values():
    with jax.disable_jit():
        assert tuned(lambda x: 1 if x > 0 else 2, is_eager=True)(jnp.ones(())) == 1


def test_a_callback_of_the_user_still_runs():
    seen = []

    def note(agent):
        jax.debug.callback(lambda x: seen.append(int(x)), agent.count)
        agent.count += 1

    agent = Agent(count=5)
    training.call(agent, note)
    jax.effects_barrier()
    assert seen == [5] and agent.count == 6


def test_an_eager_program_stays_in_the_persistent_cache():
    hits = []

    def listen(event, **_):
        hits.append(event.endswith("/cache_hits"))

    def short(x):
        return jnp.sin(x) + 17

    x = np.float32([1, 2, 3])
    first = tuned(short, is_eager=True)(x)
    jax.monitoring.register_event_listener(listen)
    try:
        second = tuned(short, is_eager=True)(x)
    finally:
        jax.monitoring.unregister_event_listener(listen)
    assert sum(hits) == 1
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("shape", "form"),
    [
        ((12, 12), {"kernel_shape": 8, "stride": 4, "padding": "VALID"}),
        ((11, 14), {"kernel_shape": (3, 4), "stride": (2, 3), "padding": "SAME"}),
        ((13, 9), {"kernel_shape": 2, "stride": 3, "padding": [(2, 0), (1, 3)]}),
        ((7, 7), {"kernel_shape": 3, "rate": 2}),
        ((7, 6), {"kernel_shape": 3, "stride": 2, "data_format": "NCHW"}),
        ((6, 6), {"kernel_shape": 2, "stride": 2, "feature_group_count": 2}),
        ((17,), {"kernel_shape": 5, "stride": 2}),
        ((4, 5, 4), {"kernel_shape": 2, "stride": 2}),
    ],
)
def test_a_convolution_and_its_gradients_are_those_of_jax(shape, form):
    layer = getattr(hk, f"Conv{len(shape)}D")
    network = hk.without_apply_rng(hk.transform(lambda X: layer(6, **form)(X)))
    X = normal(3, 4, *shape) if "data_format" in form else normal(3, *shape, 4)
    gradients = jax.value_and_grad(lambda *args: jnp.sin(network.apply(*args)).sum(), (0, 1))
    params = network.init(KEY, X)
    assert is_rewritten(gradients, params, X)
    chex.assert_trees_all_close(
        tuned(gradients)(params, X), jax.jit(gradients)(params, X), atol=1e-3
    )


@pytest.mark.parametrize("form", [{}, {"stride": 2}, {"feature_group_count": 2}])
def test_the_gradient_of_an_ensemble_of_convolutions_is_that_of_each_member(form):
    network = hk.without_apply_rng(hk.transform(lambda X: hk.Conv2D(6, 3, **form)(X)))
    X = normal(3, 5, 7, 6, 4)
    params = jax.vmap(network.init)(jax.random.split(KEY, 3), X)
    together = jax.grad(lambda *args: jnp.sin(jax.vmap(network.apply)(*args)).sum())
    alone = jax.grad(lambda *args: jnp.sin(network.apply(*args)).sum())
    expected = jax.lax.map(lambda args: alone(*args), (params, X))
    chex.assert_trees_all_close(tuned(together)(params, X), expected, atol=1e-3)
    text = program(together, (params, X)).lower(None, params, X).as_text()
    assert set(re.findall(r"batch_group_count = (\d+)", text)) == {"1"}


def test_an_eager_call_is_traced_once_for_each_shape_when_it_turns_out_to_be_large():
    shapes = []

    def double(_, x):
        shapes.append(x.shape)
        return 2 * x

    call = whole_call(double)
    with mock.patch.object(options, "for_call", wraps=options.for_call) as for_call:
        for size in 3, 100_000, 3, 100_000:
            np.testing.assert_array_equal(call(None, np.ones(size)), np.full(size, 2))
    assert shapes == [(3,), (100_000,)] and for_call.mock_calls == [mock.call(is_small=False)]


def test_products_over_rows_for_an_ensemble_are_those_of_numpy():
    x, y = normal(3, 2, 130, 5), normal(3, 2, 130, 7)
    product = jax.vmap(jax.vmap(partial(jnp.tensordot, axes=(0, 0))))
    assert is_rewritten(product, x, y)
    np.testing.assert_allclose(tuned(product)(x, y), x.mT @ np.float64(y), atol=1e-4)
    np.testing.assert_allclose(tuned(product)(y, x), y.mT @ np.float64(x), atol=1e-4)


def test_products_that_are_shared_among_threads_give_the_same_bits_every_time():
    def gradient(x, w):
        return jax.grad(lambda w: jnp.tanh(x @ w).sum())(w)

    x, w = normal(2_048, 64), normal(64, 64) / 8
    with mock.patch.object(options, "cpu_threads", lambda: 2):
        run = program(gradient, (x, w))
    assert not re.search(r"f32\[2048,64\].*ynn", run.lower(None, x, w).compile().as_text())
    assert len({np.asarray(run(None, x, w)).tobytes() for _ in range(20)}) == 1
    expected = x.T @ (1 - np.tanh(np.float64(x) @ w) ** 2)
    np.testing.assert_allclose(run(None, x, w), expected, atol=1e-3)
