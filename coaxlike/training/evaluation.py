"""Measures the return of a policy."""

import copy
from typing import Any

import numpy as np

from coaxlike._checks import is_eager
from coaxlike.envs import VectorEnv, from_gymnasium
from coaxlike.errors import TraceError
from coaxlike.ops.arguments import as_count

_MOST_COPIES = 25


def evaluate(
    policy: Any, env: Any, num_episodes: int = 100, *, greedy: bool = True, seed: Any = None
) -> np.ndarray:
    """The returns of whole episodes. The policy is left as it was, random stream included.

    Each of a batch of environments plays a fixed share of the episodes. Taking the first to end
    would favour short ones.

    Args:
        policy: A policy, or a function from a batch of observations to a batch of actions.
        env: A :class:`~coaxlike.envs.VectorEnv`, or whatever
            :func:`~coaxlike.envs.from_gymnasium` takes, such as an id. It is reset, so don't pass
            the one that is being trained on. Its episodes must end.
        num_episodes: The number of episodes.
        greedy: Whether a policy takes its mode. Otherwise its actions are drawn.
        seed: Seeds the environment.

    Returns:
        An array of shape ``(num_episodes,)``.

    >>> import numpy as np
    >>> evaluate(lambda S: np.ones(len(S), int), "MountainCar-v0", 3).tolist()
    [-200.0, -200.0, -200.0]
    """
    if not is_eager():
        raise TraceError("evaluate works on the host: call it outside JAX transforms")
    num_episodes, act = as_count(num_episodes, "num_episodes"), _actor(policy, greedy)
    is_ours = isinstance(env, str)
    if isinstance(env, VectorEnv):
        env.reset(seed)
    else:
        copies = min(num_episodes, _MOST_COPIES) if is_ours else None
        env = from_gymnasium(env, num_envs=copies, seed=seed)
    remaining = (num_episodes + np.arange(env.num_envs)) // env.num_envs
    returns: list[float] = []
    while remaining.any():
        outcome = env.step(act(env.observation))
        counts = np.asarray(outcome.done) & (remaining > 0)
        returns.extend(np.asarray(outcome.episode_return)[counts])
        remaining -= counts
    if is_ours:
        env.close()
    return np.array(returns, float)


def _actor(policy: Any, greedy: bool) -> Any:
    if not callable(policy):
        raise TypeError(f"policy must be a policy or a function, got {type(policy).__name__}")
    if not hasattr(policy, "act"):
        return policy
    if greedy and hasattr(policy, "batch_mode"):
        return policy.batch_mode
    twin = copy.copy(policy)
    return lambda S: twin.act(S)[0]
