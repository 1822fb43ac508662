"""Plays an episode into a worker's ``trace``, so that a truncated one bootstraps."""

import functools
import inspect
import itertools
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import SupportsFloat

import gymnasium
import jax
import numpy as np

from coaxlike._base.transitions import unshared
from coaxlike.reward_tracing.base import Tracer
from coaxlike.typing import Action, Observation, Policy, PyTree


def play_episode(
    env: gymnasium.Env, pi: Policy, trace: Callable[..., None], tracers: Sequence[Tracer]
) -> None:
    """Reset ``env``, and give each step of one episode to ``trace``, which feeds ``tracers``."""
    limit = getattr(env.spec, "max_episode_steps", None)
    s = unshared(env.reset()[0])  # the next step may overwrite the environment's own array
    try:
        for t in itertools.count(1):
            a, logp = pi(s, return_logp=True)
            s_next, r, terminated, truncated, _ = env.step(unshared(a))
            if terminated:
                return trace(s, a, r, True, logp)
            s_next = unshared(s_next)
            if truncated or t == limit:
                break
            trace(s, a, r, False, logp)
            s = s_next
        a_next, logp_next = pi(s_next, return_logp=True)
        cut = {"truncated": True, "s_next": s_next, "a_next": a_next, "logp_next": logp_next}
        if "truncated" in inspect.signature(trace).parameters:
            wanted = {name: x for name, x in cut.items() if _accepts(trace, {name: x})}
            return trace(s, a, r, False, logp, **wanted)
        with _done_means_truncated(tracers, s, cut):
            return trace(s, a, r, True, logp)
    except BaseException:
        for tracer in tracers:  # or the next episode would be joined to this one
            tracer._cut_episodes()
        raise


@contextmanager
def _done_means_truncated(
    tracers: Sequence[Tracer], last: Observation, cut: Mapping[str, object]
) -> Iterator[None]:
    """Have the tracers take a step that is ``done`` for one that is truncated.

    A ``trace`` with coax's signature has to see ``done``, since that is when it flushes, and it
    hands ``done`` on. So the one place to tell the two endings apart is the tracer's ``add``.
    """

    def add(
        original: Callable[..., None],
        /,
        s: Observation,
        a: Action,
        r: SupportsFloat,
        done: bool,
        *args: object,
        **kwargs: object,
    ) -> None:
        if done and _equal(s, last) and _accepts(original, cut):
            return original(s, a, r, False, *args, **{**cut, **kwargs})
        if done:
            warnings.warn(
                "A truncated episode is stored as if it had terminated, because trace changes "
                "the observation or the tracer's add takes no `truncated`. Give trace the keywords "
                "`truncated` and `s_next`, and pass them on to the tracer.",
                RuntimeWarning,
                stacklevel=2,
            )
        return original(s, a, r, done, *args, **kwargs)

    for tracer in tracers:
        tracer.add = functools.partial(add, tracer.add)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for tracer in tracers:
            del tracer.add


def _equal(x: PyTree, y: PyTree) -> bool:
    same_form = operator.eq(jax.tree.structure(x), jax.tree.structure(y))
    equal = functools.partial(np.array_equal, equal_nan=True)
    return x is y or (same_form and jax.tree.all(jax.tree.map(equal, x, y)))


def _accepts(function: Callable[..., object], keywords: Mapping[str, object]) -> bool:
    try:
        inspect.signature(function).bind_partial(**keywords)
    except TypeError:
        return False
    return True
