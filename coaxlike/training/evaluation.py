"""Measures the return of a policy."""

import copy
import math
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from coaxlike._base.checks import is_eager
from coaxlike.approximators.memory import has_memory, with_own_memory
from coaxlike.core.agent import Agent
from coaxlike.core.seeding import Seeded
from coaxlike.envs import VectorEnv, from_gymnasium
from coaxlike.envs.gymnasium_env import GymnasiumEnv, checked_seed, scrambled
from coaxlike.errors import TraceError
from coaxlike.normalizers import ObservationNormalizer
from coaxlike.ops.arguments import as_count
from coaxlike.typing import Batch, Policy, Seed

_MOST_COPIES = 25
_ENDLESS = 100_000  # steps


def evaluate(
    policy: Policy,
    env: Any,
    num_episodes: int = 100,
    *,
    greedy: bool = True,
    seed: Seed = None,
    normalize: bool = True,
    max_episode_steps: int | None = None,
) -> np.ndarray:
    """The returns of whole episodes. The policy is left as it was, random stream and carry too.

    Each of a batch of environments plays a fixed share of the episodes. Taking the first to end
    would favour short ones.

    Args:
        policy: A policy, or a function from a batch of observations to a batch of actions.
        env: A :class:`~coaxlike.envs.VectorEnv`, or whatever
            :func:`~coaxlike.envs.from_gymnasium` takes, such as an id. It is reset, so don't pass
            the one that is being trained on.
        num_episodes: The number of episodes.
        greedy: Whether a policy takes its mode. Otherwise its actions are drawn.
        seed: Seeds the environment. Different seeds give unrelated episodes.
        normalize: Whether a policy that was built on an
            :class:`~coaxlike.normalizers.ObservationNormalizer` gets its observations through it.
        max_episode_steps: The steps after which an episode is cut. By default the environment's
            own limit. If it has none, 100,000, with a warning when an episode gets there.

    Returns:
        An array of shape ``(num_episodes,)``, after the axes of a policy built under ``vmap``.

    >>> import numpy as np
    >>> evaluate(lambda S: np.ones(len(S), int), "MountainCar-v0", 3).tolist()
    [-200.0, -200.0, -200.0]
    """
    if not is_eager():
        raise TraceError("evaluate works on the host: call it outside JAX transforms")
    num_episodes = as_count(num_episodes, "num_episodes")
    limit = (
        max_episode_steps
        if max_episode_steps is None
        else as_count(max_episode_steps, "max_episode_steps")
    )
    if not callable(policy):
        raise TypeError(f"policy must be a policy or a function, got {type(policy).__name__}")
    with ExitStack() as stack:
        if isinstance(env, str):
            env = from_gymnasium(env, num_envs=min(num_episodes, _MOST_COPIES))
            stack.callback(env.close)
        elif not isinstance(env, VectorEnv):
            env = from_gymnasium(env)
        if isinstance(env, GymnasiumEnv) and env.num_envs > 1 and seed is not None:
            seed = scrambled(checked_seed(seed) or 0)
        lanes = policy._key.shape[:-1] if isinstance(policy, Seeded) else ()
        returns = np.empty((*lanes, num_episodes))
        for lane in np.ndindex(lanes):
            one = jax.tree.map(itemgetter(lane), Agent(pi=policy)).pi if lanes else policy
            env.reset(seed)
            returns[lane] = _play(_actor(one, env, greedy, normalize), env, num_episodes, limit)
    return returns


def _play(
    act: Callable[[Batch], Batch], env: VectorEnv, count: int, limit: int | None
) -> list[float]:
    longest = limit or (_ENDLESS if env.max_episode_steps is None else math.inf)
    remaining = (count + np.arange(env.num_envs)) // env.num_envs
    is_cut = np.zeros(env.num_envs, bool)  # these wait, since only all can be reset
    returns: list[float] = []
    while remaining.any():
        if not (is_playing := (remaining > 0) & ~is_cut).any():
            env.reset()
            is_cut[:] = False
            continue
        outcome = env.step(act(env.observation))
        done = np.asarray(outcome.done) & is_playing
        too_long = (np.asarray(outcome.episode_length) >= longest) & is_playing & ~done
        if limit is None and too_long.any():
            warnings.warn(
                f"an episode did not end in {_ENDLESS:,} steps, and was cut there. The environment "
                "has no time limit: pass max_episode_steps.",
                stacklevel=3,
            )
        returns.extend(np.asarray(outcome.episode_return)[done | too_long])
        remaining, is_cut = remaining - (done | too_long), is_cut | too_long
    return returns


def _actor(policy: Any, env: VectorEnv, greedy: bool, normalize: bool) -> Callable[[Batch], Batch]:
    if not hasattr(policy, "act"):
        return policy
    twin = with_own_memory(policy, env.num_envs) if has_memory(policy) else copy.copy(policy)
    normalizer = getattr(policy, "_normalizer", None)

    def act(S: Batch) -> Batch:
        if normalize and isinstance(normalizer, ObservationNormalizer):
            S = normalizer.normalize(S)
        if has_memory(twin):
            return twin.act(S, env.starts, greedy=greedy)[0]
        return twin.batch_mode(S) if greedy and hasattr(twin, "batch_mode") else twin.act(S)[0]

    return act
