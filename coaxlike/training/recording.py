"""Fills a buffer with the steps that a policy takes in an environment."""

from typing import Any

from coaxlike._base.checks import is_eager
from coaxlike.core.agent import Agent
from coaxlike.envs import VectorEnv
from coaxlike.envs.players import actions_of, are_ours, has_memory, normalized
from coaxlike.errors import TraceError
from coaxlike.experience_replay import SequenceBuffer
from coaxlike.experience_replay.stores import HostStore
from coaxlike.ops.arrays.arguments import as_count
from coaxlike.training.evaluation.deployed import check_policy
from coaxlike.training.rollouts import collect
from coaxlike.typing import Policy


def record(
    policy: Policy,
    env: VectorEnv,
    buffer: SequenceBuffer,
    num_steps: int,
    *,
    greedy: bool = False,
) -> None:
    """Let a policy act in an environment, and add each step to a buffer, as for a dataset.

    The environment goes on from where it is, and so do the policy's random stream and carry. So two
    calls record what one longer call would. The buffer gets raw observations. A policy that was
    built on a normaliser sees them through it, and the statistics do not change.

    This is one compiled loop if the policy is one of the library's, the environment compiles and
    the buffer is allocated. Each call compiles it anew. Otherwise it is a Python loop, so a
    function may use NumPy.

    Args:
        policy: A policy, any object with a method ``act``, or a function from a batch of
            observations to a batch of actions.
        env: The environments, all of which take each step.
        buffer: Gets no log-probabilities and no extras. When it is full, it drops its oldest steps.
        num_steps: The number of steps in each environment.
        greedy: Whether the policy takes its mode. Otherwise its actions are drawn.

    >>> import coaxlike, numpy as np
    >>> env = coaxlike.envs.make("MountainCar-v0", num_envs=2, seed=0, max_episode_steps=3)
    >>> buffer = coaxlike.experience_replay.SequenceBuffer(100)
    >>> record(lambda S: np.ones(len(S), int), env, buffer, 4)
    >>> buffer.size, buffer.episode_returns().tolist()
    (8, [-3.0, -3.0])
    """
    check_policy(policy)
    if not isinstance(env, VectorEnv):
        raise TypeError(
            "env must be a VectorEnv, as from coaxlike.envs.make or coaxlike.envs.from_gymnasium, "
            f"got {type(env).__name__}"
        )
    if not isinstance(buffer, SequenceBuffer):
        raise TypeError(f"buffer must be a SequenceBuffer, got {type(buffer).__name__}")
    num_steps, greedy = as_count(num_steps, "num_steps"), bool(greedy)
    is_ours = are_ours(policy, "act", "batch_mode") and are_ours(env, "step")
    if is_ours and not isinstance(buffer._store, HostStore):
        parts: Any = Agent(policy=policy, env=env, buffer=buffer)
        collect(
            parts, lambda parts: _step(parts.policy, parts.env, parts.buffer, greedy), num_steps
        )
    elif is_eager():
        for _ in range(num_steps):
            _step(policy, env, buffer, greedy)
    else:
        raise TraceError(
            "under a JAX transform, record needs an allocated buffer, and a policy and an "
            "environment of the library's. A Controller makes such a policy from your function."
        )


def _step(policy: Any, env: VectorEnv, buffer: SequenceBuffer, greedy: bool) -> None:
    S, starts = env.observation, env.starts if has_memory(policy) else None
    A = actions_of(policy, normalized(policy, S), starts, greedy)
    buffer.add(S, A, env.step(A) if buffer._agent_space is None else env.step_by_agent(A))
