"""N-step tracing as pure functions of arrays, for many environments at once.

A *line* holds the last ``n`` steps of each environment, oldest first, in arrays of shape
``(num_envs, n, ...)``. It runs on across episode ends. The oldest step's transition is cut at the
first ending in the line, so what lies beyond that ending is never read.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from coaxlike._base.transitions import TransitionBatch
from coaxlike.typing import Array, Batch, Scalar

Line = dict[str, Batch]

# The status of a step. Checkpoints hold these numbers.
ABSENT, RUNNING, TERMINATED, TRUNCATED = range(4)

EXTRA_INFO_KEYS = ("states", "actions", "rewards", "dones", "log_props", "weights")


def empty_line(example: TransitionBatch, num_envs: int, n: int) -> Line:
    step = {"S": example.S, "A": example.A, "logP": example.logP, "R": example.Rn}
    step |= {"S_next": example.S, "status": example.idx}
    return jax.tree.map(lambda x: jnp.zeros((num_envs, n, *x.shape[1:]), x.dtype), step)


def status_of(terminated: Array, truncated: Array, valid: Array) -> jax.Array:
    status = jnp.where(terminated, TERMINATED, jnp.where(truncated, TRUNCATED, RUNNING))
    return jnp.where(valid, status, ABSENT).astype(jnp.int32)


def push(line: Line, step: Line) -> Line:
    """Drop the oldest step, and append one given as arrays of shape ``(num_envs, ...)``."""
    return jax.tree.map(lambda xs, x: jnp.concatenate([xs[:, 1:], x[:, None]], axis=1), line, step)


def truncate_newest(line: Line, where: bool | Array = True) -> Line:
    status = jnp.asarray(line["status"])
    is_cut = (status[..., -1] == RUNNING) & where
    return {**line, "status": status.at[..., -1].set(jnp.where(is_cut, TRUNCATED, status[..., -1]))}


def jumps(line: Line, step: Line) -> jax.Array:
    """Whether the incoming step starts elsewhere than where the newest one ended."""
    pairs = zip(jax.tree.leaves(line["S_next"]), jax.tree.leaves(step["S"]), strict=True)
    flags = [(ends[:, -1] != start).reshape(len(start), -1) for ends, start in pairs]
    return jnp.concatenate(flags, axis=1).any(axis=1)


def trace_oldest(line: Line, step: Line, gamma: Scalar) -> tuple[TransitionBatch, jax.Array]:
    """The transition from the line's oldest step to the incoming one, and whether it exists.

    ``gamma`` is a scalar, or has an element for each environment.
    """
    num_envs, n = line["status"].shape
    ages = jnp.arange(n)[None]
    ending = _first_ending(line["status"])
    last = jnp.minimum(ending, n - 1)
    status = _at(line["status"], last)
    discounts = jnp.stack([jnp.asarray(gamma, jnp.float32) ** k for k in range(n + 1)], axis=-1)
    bootstrap = discounts[last + 1] if discounts.ndim == 1 else _at(discounts, last + 1)
    own = jax.tree.map(lambda xs: xs[:, 0], line)
    running, truncated = ending == n, status == TRUNCATED
    batch = TransitionBatch(
        S=own["S"],
        A=own["A"],
        logP=own["logP"],
        Rn=jnp.where(ages <= last[:, None], jnp.atleast_2d(discounts)[:, :n] * line["R"], 0).sum(
            axis=1
        ),
        In=jnp.where(status == TERMINATED, 0, bootstrap),
        S_next=_where(running, step["S"], _where(truncated, _at(line["S_next"], last), own["S"])),
        A_next=_where(running, step["A"], own["A"]),
        logP_next=jnp.where(running, step["logP"], jnp.where(truncated, -jnp.inf, own["logP"])),
        W=jnp.ones(num_envs, jnp.float32),
        idx=jnp.zeros(num_envs, jnp.int32),
    )
    return batch, own["status"] != ABSENT


def extra_info(line: Line, step: Line) -> dict[str, tuple[Batch, ...]]:
    """The ``n + 1`` steps from the oldest on, in which an episode's last step repeats."""
    window = jax.tree.map(lambda xs, x: jnp.concatenate([xs, x[:, None]], axis=1), line, step)
    ending = _first_ending(line["status"])
    steps = [_at(window, jnp.minimum(k, ending)) for k in range(window["status"].shape[1])]
    return by_key(
        [
            (x["S"], x["A"], x["R"], x["status"] > RUNNING, x["logP"], jnp.ones_like(x["R"]))
            for x in steps
        ]
    )


def by_key(steps: Sequence[Sequence[Batch]]) -> dict[str, tuple[Batch, ...]]:
    """Turn steps, each with a value for each of ``EXTRA_INFO_KEYS``, into a tuple for each key."""
    return dict(zip(EXTRA_INFO_KEYS, zip(*steps, strict=True), strict=True))


def _first_ending(status: jax.Array) -> jax.Array:
    """For each environment, the position of the first step that ends an episode, or ``n``."""
    n = status.shape[1]
    return jnp.where(status > RUNNING, jnp.arange(n)[None], n).min(axis=1)


def _at(tree: Batch, positions: jax.Array) -> Batch:
    def pick(xs: jax.Array) -> jax.Array:
        return xs[:, 0] if xs.shape[1] == 1 else xs[jnp.arange(len(xs)), positions]

    return jax.tree.map(pick, tree)


def _where(mask: jax.Array, a: Batch, b: Batch) -> Batch:
    return jax.tree.map(lambda x, y: jnp.where(mask.reshape(-1, *[1] * (x.ndim - 1)), x, y), a, b)
