"""Which of XLA's options a program gets on a CPU."""

from unittest import mock

import jax
import jax.numpy as jnp
import pytest

from coaxlike._compat import options

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="these are a CPU's options")

KERNELS, WIDTH = "xla_cpu_experimental_ynn_fusion_type", "xla_cpu_prefer_vector_width"


def traced(function, *shapes):
    return jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(x, "float32") for x in shapes)).jaxpr


def choices(jaxpr, threads=2):
    """Whether its operations run in turn, and whether its products are left to Eigen."""
    with mock.patch.object(options, "cpu_threads", lambda: threads):
        chosen = options.for_loop(jaxpr)
    return "xla_cpu_scheduler_type" in chosen, "DOT" not in chosen[KERNELS]


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ((64, 64), (64, 64), (True, False)),
        ((512, 64), (64, 64), (False, True)),
        ((8_192, 64), (64, 64), (False, False)),
        ((8_192, 128), (128, 4), (False, False)),
        ((16, 512), (512, 512), (False, False)),
        ((2, 256, 64), (2, 64, 64), (False, False)),
    ],
)
def test_the_options_of_a_loop_follow_from_its_products(left, right, expected):
    jaxpr = traced(jnp.matmul, left, right)
    assert choices(jaxpr) == expected and choices(jaxpr, threads=1) == (True, False)


@pytest.mark.parametrize(("rounds", "is_left_to_eigen"), [(2, True), (200, False)])
def test_a_product_counts_once_for_each_round_of_its_loop(rounds, is_left_to_eigen):
    def function(x, w):
        return jax.lax.fori_loop(0, rounds, lambda _, x: x @ w, (x @ w)[:16])

    assert choices(traced(function, (512, 64), (64, 64))) == (False, is_left_to_eigen)


def test_a_large_convolution_or_no_product_at_all_keeps_the_threads():
    def convolve(x, w):
        return jax.lax.conv(x, w, (1, 1), "SAME")

    assert choices(traced(convolve, (1, 4, 10, 10), (16, 4, 3, 3))) == (True, False)
    assert choices(traced(convolve, (32, 4, 10, 10), (16, 4, 3, 3))) == (False, False)
    assert choices(traced(jnp.sin, (3,))) == (False, False)


def test_a_write_to_a_large_array_is_not_a_large_operation():
    assert not any(map(options.is_large, traced(lambda x: x.at[3].set(1), (10**6,)).eqns))
    assert all(map(options.is_large, traced(jnp.sin, (10**6,)).eqns))


def test_an_option_that_the_user_has_set_is_left_to_them(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    usual = options.for_call(is_small=True)
    monkeypatch.setenv("XLA_FLAGS", f"--{WIDTH}=256")
    assert (
        options.for_call(is_small=True) | {WIDTH: 512} == usual != options.for_call(is_small=True)
    )


def test_xla_knows_every_option_and_only_an_unknown_one_is_dropped(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    for has_eigen_products in False, True:
        wanted = options._for_cpu(True, has_eigen_products)
        assert options._usable(wanted | {"xla_no_such_option": 1}) == wanted
