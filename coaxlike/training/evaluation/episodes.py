"""Plays a number of whole episodes, in a Python loop or in a compiled one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from coaxlike._base.checks import collect_checks, on_failure, require
from coaxlike._compat import as_varying, varying_axes
from coaxlike.core.agent import Agent
from coaxlike.core.control import in_any_member
from coaxlike.core.graph import parts_in
from coaxlike.envs import Outcome, TeamOutcome, VectorEnv
from coaxlike.envs.players import has_memory
from coaxlike.envs.python.base import PythonEnv
from coaxlike.envs.python.compiled_env import CompiledEnv
from coaxlike.ops.arrays.namespaces import where_rows
from coaxlike.training.evaluation.deployed import DeployedPolicy
from coaxlike.typing import Array, Batch

# A compiled loop asks whether it is done once in so many steps, since asking stalls a GPU.
_BLOCK = 16


class Limit(NamedTuple):
    """Where episodes are cut."""

    steps: int | None  # None if the environment ends them soon enough
    is_error: bool  # whether an episode that gets there is taken to be endless


class _Progress(NamedTuple):
    returns: Array
    remaining: Array  # for each environment, the episodes that it has yet to finish
    is_cut: Array  # these environments wait, since a reset applies to all of them at once
    by_agent: Array | None  # if each agent's return is wanted, its sum so far in each game

    @property
    def is_playing(self) -> Array:
        return (self.remaining > 0) & ~self.is_cut


def _no_episodes(count: int, num_envs: int, agents: tuple[int, ...]) -> _Progress:
    # Each environment has a fixed share. Taking the first episodes to end would favour short ones.
    shares = (count + np.arange(num_envs, dtype=np.int32)) // num_envs
    sums = np.zeros((num_envs, *agents), np.float32) if agents else None
    return _Progress(np.zeros((count, *agents), np.float32), shares, np.zeros(num_envs, bool), sums)


def _stepped(env: VectorEnv, A: Batch, agents: tuple[int, ...]) -> Outcome | TeamOutcome:
    """Take a step, and return its outcome without the observations."""
    if not agents:
        return env.step(A)._replace(S_next=None)
    outcome = env.step_by_agent(A)
    return outcome._replace(game=outcome.game._replace(S_next=None))


def _counted(
    xp: ModuleType, progress: _Progress, outcome: Outcome | TeamOutcome, limit: Limit
) -> _Progress:
    if isinstance(outcome, TeamOutcome):
        sums = xp.where(outcome.game.episode_length[:, None] == 1, 0, progress.by_agent) + outcome.R
        progress = progress._replace(by_agent=sums)
        outcome = outcome.game._replace(episode_return=sums)
    done, too_long = outcome.done & progress.is_playing, xp.zeros_like(progress.is_cut)
    if limit.steps is not None:
        too_long = (outcome.episode_length >= limit.steps) & progress.is_playing & ~done
    if limit.is_error:
        message = (
            f"an episode did not end in {limit.steps:,} steps, so its return is not known. The "
            "environment has no time limit: pass max_episode_steps."
        )
        require(~too_long, ValueError, message)
    ended = done | too_long
    if xp is np and not ended.any():
        return progress
    # From the end of the result: each environment's last episode, then the one before, and so on.
    later, owner = np.divmod(np.arange(len(progress.returns), dtype=np.int32)[::-1], len(ended))
    owner = len(ended) - 1 - owner
    is_new = ended[owner] & (progress.remaining[owner] == later + 1)
    returns = where_rows(is_new, outcome.episode_return[owner], progress.returns)
    remaining = progress.remaining - ended.astype(np.int32)
    if limit.is_error:  # a compiled loop raises only when it has ended
        remaining = xp.where(too_long.any(), 0, remaining)
    return _Progress(returns, remaining, progress.is_cut | too_long, progress.by_agent)


def inputs_for(player: DeployedPolicy, env: VectorEnv) -> tuple[Batch, Array | None]:
    return env.observation, env.starts if has_memory(player.policy) else None


def play_on_host(
    player: DeployedPolicy, env: VectorEnv, count: int, limit: Limit, agents: tuple[int, ...]
) -> tuple[Array, Any]:
    """Play an environment that has just been reset. Return the returns and the environment.

    ``agents`` is the shape of one episode's return: ``()``, or ``(num_agents,)``.
    """
    progress = _no_episodes(count, env.num_envs, agents)
    while progress.remaining.any():
        if not progress.is_playing.any():
            env.reset()
            progress = progress._replace(is_cut=np.zeros_like(progress.is_cut))
        outcome = _stepped(env, player.act(*inputs_for(player, env)), agents)
        progress = _counted(np, progress, jax.tree.map(np.asarray, outcome), limit)
    return progress.returns, env


def play_traced(
    player: DeployedPolicy,
    env: VectorEnv,
    count: int,
    limit: Limit,
    agents: tuple[int, ...],
    original: VectorEnv,
) -> tuple[Array, Any]:
    """Do the same under a trace, on a copy of ``original``, which the policy may close over."""
    in_python = bool(parts_in(env, PythonEnv))

    def step(state: Any) -> None:
        with _showing(original, state.env):
            A = state.player.act(*inputs_for(state.player, state.env))
        state.progress = _counted(jnp, state.progress, _stepped(state.env, A, agents), limit)

    def block(state: Any) -> Any:
        state.repeat(step, 1 if in_python else _BLOCK)
        return state

    def is_left(state: Any, episodes: Any) -> Array:
        if not in_python:
            return episodes.any()
        # Under vmap, a finished member's simulators are stepped anyway, so its state must follow.
        failures = [env._has_failed for env in parts_in(state, CompiledEnv)]
        return in_any_member(episodes.any()) & ~in_any_member(jnp.stack(failures).any())

    def until_all_wait(state: Any) -> Any:
        return _while(lambda state: is_left(state, state.progress.is_playing), block, state)

    def one_round(state: Any) -> Any:
        state = until_all_wait(state)
        state.env.reset()
        state.progress = state.progress._replace(is_cut=jnp.zeros_like(state.progress.is_cut))
        return state

    state = Agent(player=player, env=env, progress=_no_episodes(count, env.num_envs, agents))
    if limit.steps is None:
        state = until_all_wait(state)
    else:
        state = _while(lambda state: is_left(state, state.progress.remaining), one_round, state)
    return state.progress.returns, state.env


@contextmanager
def _showing(env: VectorEnv, copied: VectorEnv) -> Iterator[None]:
    """While a step is traced, make each original environment show the state of its copy."""
    originals, copies = parts_in(env, VectorEnv), parts_in(copied, VectorEnv)
    slots = [
        (original, name, getattr(original, name), getattr(copy, name))
        for original, copy in zip(originals, copies, strict=True)
        for name in ("_traced", "_trace")
    ]
    try:
        for original, name, _, shown in slots:
            object.__setattr__(original, name, shown)
        yield
    finally:
        for original, name, own, _ in slots:
            object.__setattr__(original, name, own)


def _while(goes_on: Callable[[Any], Array], function: Callable[[Any], Any], state: Agent) -> Any:
    """Run ``lax.while_loop``, and enforce the checks on values that its body makes."""
    failure, axes = on_failure(), varying_axes(state)

    @jax.jit  # so that the function is traced once, for its checks and for the loop
    def once(state: Agent) -> Any:
        with collect_checks(failure) as check_results:
            return function(state), check_results

    def body(carry: Any) -> Any:
        state, check_results = once(carry[0])
        return as_varying((state, jax.tree.map(jnp.maximum, carry[1], check_results)), axes)

    state = as_varying(state, axes)
    first = state, as_varying(jax.eval_shape(once, state)[1].passed(), axes)
    state, check_results = jax.lax.while_loop(lambda carry: goes_on(carry[0]), body, first)
    check_results.enforce()
    return state
