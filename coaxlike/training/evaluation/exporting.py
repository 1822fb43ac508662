"""Writes a policy to a file that JAX alone, or an ONNX runtime, can run."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Space
from jax.extend.core import ClosedJaxpr

from coaxlike._base.checks import is_eager
from coaxlike._base.extras import import_extra
from coaxlike._base.floats import non_finite
from coaxlike._base.hosts import on_host
from coaxlike._compat.programs import numbers_in
from coaxlike._io.atomic import atomic_write
from coaxlike.core.agent import Agent
from coaxlike.core.closure_keys import draws_so_far
from coaxlike.core.component import Component
from coaxlike.core.programs import Constants
from coaxlike.envs.players import has_memory, parts_of
from coaxlike.errors import TraceError
from coaxlike.ops.sampling.keys import as_key, is_key
from coaxlike.ops.spaces.members import check_space, map_space, space_of
from coaxlike.training.evaluation.deployed import DeployedPolicy, check_policy, sweep_shape_of
from coaxlike.training.evaluation.onnx.models import onnx_model, onnx_request
from coaxlike.typing import Array, Batch, HasSpaces, Policy

_KEY = "Pass greedy=False or keyed=True, for a file that takes a key."


def export_policy(
    policy: Policy,
    path: str | os.PathLike[str],
    *,
    greedy: bool = True,
    keyed: bool = False,
    normalize: bool = True,
    env: HasSpaces | None = None,
    platforms: Sequence[str] = ("cpu", "cuda", "tpu"),
) -> jax.export.Exported:
    """Write a policy, with its weights, normaliser and preprocessor, for JAX or as ONNX.

    A path that ends in ``.onnx`` gets an ONNX model, which needs the ``onnx`` extra. Any other gets
    a ``jax.export`` file, which needs the ``export`` extra.

    The file's function takes a batch of raw observations, of any size, and gives actions of the
    action space. It needs neither coaxlike nor Haiku.

    - Without memory, it is ``A = call(S)``.
    - With memory, it is ``A, carry = call(S, starts, carry)``. The carry is a tuple of arrays,
      and is not read in the rows where ``starts`` is true.
    - If it is ``keyed`` or not greedy, it takes a key of two uint32 as its last argument.

    An ONNX model names each array by its path, as in ``S.board``, ``carry.0`` and ``next_carry.0``.

    Args:
        policy: A policy, or a JAX function from a batch of observations to a batch of actions.
        path: The file. It takes the place of an old one only when it is whole.
        greedy: Whether the policy takes its mode. Otherwise its actions are drawn.
        keyed: Whether a greedy file takes a key too, as it must if its network draws random
            numbers.
        normalize: As for :func:`evaluate`.
        env: Anything with an ``observation_space``, which gives the shapes and dtypes of ``S``.
            By default that is the policy's own, so a function needs this.
        platforms: The platforms on which a ``jax.export`` file can run.

    Returns:
        The file's function, as ``jax.export.deserialize`` gives it. For ONNX it is the same
        function for this machine's platform, to check a runtime against.

    Raises:
        ValueError: If the weights hold NaN or infinity, if the policy draws and the file has no
            key, if it changes state that the file cannot hold, or if it cannot be converted to
            ONNX. Nothing is written then.

    >>> import coaxlike, numpy as np, tempfile
    >>> q = coaxlike.Q(lambda S, is_training: S[:, :2], coaxlike.envs.make("CartPole-v1"))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     exported = export_policy(coaxlike.EpsilonGreedy(q), f"{folder}/policy.jax")
    >>> exported.call(np.eye(4, dtype="float32")[:2]).tolist()
    [0, 1]
    """
    if not is_eager():
        raise TraceError("export_policy works on the host: call it outside JAX transforms")
    check_policy(policy)
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be the path of a file, got {type(path).__name__}")
    if shape := sweep_shape_of(policy):
        raise ValueError(
            f"the policy is a sweep of shape {shape}, and a file holds one policy. Take a member "
            "of its agent with jax.tree.map(lambda x: x[i], agent)."
        )
    if not (is_onnx := Path(path).suffix.lower() == ".onnx"):
        import_extra("flatbuffers", "export")
    space = _observation_space(policy, env)
    if isinstance(policy, Component):  # so that the file does not ask for the devices of a mesh
        policy = jax.tree.map(_on_one_device, Agent(policy=policy)).policy

    has_key = bool(keyed) or not greedy

    def make_player(seed: Array | None) -> DeployedPolicy:
        return DeployedPolicy(policy, 1, bool(greedy), bool(normalize), seed)

    def act_on_row(row: tuple[Batch, ...], key: Array | None, index: Array) -> Any:
        seed = None if key is None else jax.random.key_data(jax.random.fold_in(as_key(key), index))
        player, (S, *past) = make_player(seed), jax.tree.map(lambda x: x[None], row)
        starts, parts = past[0] if past else None, parts_of(player.policy)
        may_change = [(part, "_key") for part in parts]
        may_change += player.seed_own_keys(S, starts) if has_key else []
        if past:
            memory = player.policy._memory
            memory.carry = jax.tree.unflatten(jax.tree.structure(memory.carry), past[1])
            may_change.append((memory, "carry"))
        before, num_draws = [dict(part._traced) for part in parts], draws_so_far()
        result = player.act(S, starts)
        if draws_so_far() > num_draws and not has_key:
            raise ValueError(
                f"the policy draws random numbers, so each call would repeat one draw. {_KEY}"
            )
        _refuse_lost_state(parts, before, may_change)
        if past:
            result = result, tuple(jax.tree.leaves(memory.carry))
        return jax.tree.map(lambda x: x[0], result)

    # Under vmap a network sees one row, and so may call len(S), which a symbolic size would refuse.
    def act(*inputs: Batch) -> Any:
        batch, key = (inputs[:-1], inputs[-1]) if has_key else (inputs, None)
        return jax.vmap(act_on_row, (0, None, 0))(batch, key, jnp.arange(size))

    [size] = jax.export.symbolic_shape("batch")

    def rows(shape: Any, dtype: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((size, *shape), jax.dtypes.canonicalize_dtype(dtype))

    inputs, carry = [map_space(lambda part: rows(part.shape, part.dtype), space)], None
    if has_memory(policy):
        carry = jax.tree.leaves(jax.eval_shape(lambda: make_player(None).policy._memory.carry))
        inputs += [rows((), bool), tuple(rows(x.shape[1:], x.dtype) for x in carry)]
    if has_key:
        inputs.append(jax.ShapeDtypeStruct((2,), np.uint32))
    platforms = [platforms] if isinstance(platforms, str) else platforms
    program, constants = jax.jit(act), Constants()
    with jax.set_mesh(None):
        with constants.recording():
            request = onnx_request(act_on_row, space, carry, has_key) if is_onnx else None
            traced = program.trace(*inputs).jaxpr
        _refuse_broken([*parts_of(policy), *constants.components()], traced.consts)
        _refuse_frozen_draws(traced, jax.jit(partial(act)).trace(*inputs).jaxpr)
        if request is None:
            exported = jax.export.export(program, platforms=platforms)(*inputs)
            contents = bytes(exported.serialize())
        else:
            contents, exported = onnx_model(request), jax.export.export(program)(*inputs)
    with atomic_write(path) as file:
        file.write(contents)
    return exported


def _refuse_lost_state(
    parts: list[Component], before: list[dict[str, Any]], may_change: list[tuple[Component, str]]
) -> None:
    allowed = {(id(part), name) for part, name in may_change}
    for part, values in zip(parts, before, strict=True):
        for name, old in values.items():
            if part._traced[name] is not old and (id(part), name) not in allowed:
                raise ValueError(
                    f"the policy changes {type(part).__name__}.{name.lstrip('_')} when it acts, "
                    "and the file would lose that. For memory, use a RecurrentPolicy or a "
                    f"Controller. If it is a JAX key: {_KEY}"
                )


def _refuse_frozen_draws(first: ClosedJaxpr, second: ClosedJaxpr) -> None:
    """Raise if two traces of a policy hold different numbers, as after a draw by NumPy."""

    def bits(x: Any) -> bytes:
        return np.asarray(jax.random.key_data(x) if is_key(x) else x).tobytes()

    pairs = zip_longest(numbers_in(first), numbers_in(second), fillvalue=())
    if any(x is not y and bits(x) != bits(y) for x, y in pairs):
        raise ValueError(
            "the policy draws or changes numbers in Python or NumPy, so each call of the file "
            "would repeat those of one call. Use a Controller, and draw with the key that it gets."
        )


def _refuse_broken(parts: list[Component], arrays: Sequence[Any]) -> None:
    """Raise for weights that have diverged. ``-inf`` may mask an action."""
    for part in {id(part): part for part in parts}.values():
        for name in {"params", "function_state"} & part._traced.keys():
            suspects = non_finite(jax.tree.leaves(getattr(part, name)))
            if not all((x < np.inf).all() for x in suspects):
                raise ValueError(
                    f"{type(part).__name__}.{name} holds NaN or infinity, so nothing is exported"
                )
    if any(np.isnan(x).any() for x in non_finite(arrays)):
        raise ValueError("an array that the policy reads holds NaN, so nothing is exported")


def _on_one_device(x: Array) -> Array:
    return x if is_key(x) else jax.device_put(on_host(x))


def _observation_space(policy: object, env: HasSpaces | None) -> Space:
    source: Any = policy if env is None else env
    if env is None and not hasattr(source, "observation_space"):
        raise TypeError(
            f"a {type(policy).__name__} does not say what it observes: pass the environment as env"
        )
    check_space(space := space_of(source, "observation"))
    return space
