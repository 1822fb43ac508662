"""Measures the return of a policy.

There are two routes:

- ``_compiled``, under a caller's own trace, or if the policy and the environment are the library's.
- ``_in_python_loop`` otherwise, since a user's own policy or environment may use NumPy.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from coaxlike._base.checks import Failure, collect_checks, is_eager, on_failure
from coaxlike._base.hosts import on_host
from coaxlike._compat import setting
from coaxlike.checkpoint.episodes import cut_episodes
from coaxlike.core.agent import Agent
from coaxlike.core.graph import parts_in, walk, write_back
from coaxlike.core.programs import Constants, cached_program
from coaxlike.envs import VectorEnv, from_gymnasium
from coaxlike.envs.players import are_ours
from coaxlike.envs.python.base import PythonEnv, scrambled
from coaxlike.envs.python.compiled_env import CompiledEnv
from coaxlike.envs.python.gymnasium_env import GymnasiumEnv, checked_seed, makes_envs
from coaxlike.envs.python.runners import open_runners
from coaxlike.envs.python.scores import Play
from coaxlike.envs.teams.spaces import team_names
from coaxlike.envs.transforming import TransformedEnv
from coaxlike.envs.wrapping import innermost
from coaxlike.errors import TraceError
from coaxlike.ops.arrays.arguments import as_count
from coaxlike.ops.sampling.keys import derive, seed_words
from coaxlike.training.evaluation.deployed import (
    DeployedPolicy,
    check_policy,
    copy_parts,
    streams_of,
    sweep_shape_of,
    with_env,
)
from coaxlike.training.evaluation.episodes import Limit, inputs_for, play_on_host, play_traced
from coaxlike.training.evaluation.training_envs import (
    periodic_call,
    playing,
    refuse_held,
    refuse_under_way,
    restarting,
)
from coaxlike.typing import Array, Policy, Seed

_MOST_COPIES = 25
_ENDLESS = 100_000  # steps

# Calls with no seed play new episodes each time, though they leave a JAX environment as it is.
_unseeded_calls: "weakref.WeakKeyDictionary[VectorEnv, int]" = weakref.WeakKeyDictionary()


class _Acts(Protocol):
    @property
    def act(self) -> Callable[..., Any]: ...


class _Options(NamedTuple):
    """All that is constant in a compiled evaluation."""

    num_episodes: int
    greedy: bool
    normalize: bool
    limit: Limit
    has_seed: bool
    play: Play
    compiles: bool  # whether the environment does
    agents: tuple[int, ...]  # the shape of one episode's return


def evaluate(
    policy: Policy | _Acts,
    env: Any,
    num_episodes: int = 100,
    *,
    greedy: bool = True,
    seed: Seed = None,
    normalize: bool = True,
    max_episode_steps: int | None = None,
    game_score: bool = True,
    by_agent: bool = False,
) -> Array:
    """Play whole episodes, and return the sum of rewards of each.

    A copy of the policy acts, so the original's random stream and carry do not change.

    Each of a batch of environments plays a fixed share of the episodes. Taking the first to end
    would favour short ones.

    With one of the library's policies and an environment that compiles, this is compiled, for a
    sweep too. It also works under ``jit`` and ``vmap``, where any policy is traced. The parts
    that a function closes over may then draw random numbers, but not otherwise change.

    Args:
        policy: A policy, any object with a method ``act``, or a function from a batch of
            observations to a batch of actions.
        env: A :class:`~coaxlike.envs.VectorEnv`, or whatever
            :func:`~coaxlike.envs.from_gymnasium` takes, such as an id. One that compiles may be
            swept as the policy is. It may be the one that is being trained on: a copy or other
            simulators then play. If there can be none, as for a simulator that was given as an
            object with ``compiled=True``, it is a ``ValueError`` until you call ``env.reset()``.
            A bare Gymnasium environment is reset.
        greedy: Whether a policy takes its mode. Otherwise its actions are drawn. The mode of
            ``EpsilonGreedy`` and ``BoltzmannPolicy`` is an action of the highest value.
        seed: Seeds the environment and the policy's draws. Different seeds give unrelated
            episodes. Without one, each call plays new episodes. Under a JAX transform they change
            only as the environment's own stream does.
        normalize: Whether a policy that was built on an
            :class:`~coaxlike.normalizers.ObservationNormalizer` gets its observations through it.
            The statistics do not change.
        max_episode_steps: The steps after which an episode is cut. By default the environment's
            own limit. If it has none, an episode of 100,000 steps is a ``ValueError``.
        game_score: Whether to give the game's own score where a Python environment clips or
            scales rewards, or ends an episode at a lost life: by Gymnasium's wrappers, or by the
            Atari options of EnvPool and ale-py. If that score is not available, it is a
            ``ValueError``, as for an ``AtariVectorEnv`` that ``make_vec`` did not make and whose
            hidden options may matter. With ``False``, the returns are those that training sees.
            The same goes for the rewards of :func:`~coaxlike.envs.transform`, on any environment.
        by_agent: For :doc:`a team </teams>`, whether to give each agent's return, along a last
            axis. Otherwise an episode is one game, whose return is the mean of its agents'.

    Returns:
        An array of shape ``(num_episodes,)``, after the axes of a policy or an environment built
        under ``vmap``. Outside a JAX transform it is NumPy's.

    >>> import numpy as np
    >>> evaluate(lambda S: np.ones(len(S), int), "MountainCar-v0", 3).tolist()
    [-200.0, -200.0, -200.0]
    """
    num_episodes = as_count(num_episodes, "num_episodes")
    if max_episode_steps is not None:
        max_episode_steps = as_count(max_episode_steps, "max_episode_steps")
    check_policy(policy)
    if not is_eager() and (not isinstance(env, VectorEnv) or env._on_host):
        raise TraceError(
            "under a JAX transform, evaluate needs a JAX environment, as from coaxlike.envs.make, "
            f"or a Python one that was made with compiled=True. Got {env!r}."
        )
    if is_eager() and (call := periodic_call.get()):  # a trace would keep the step as a constant
        has_recipe = isinstance(core := innermost(env), GymnasiumEnv) and core._recipe is not None
        if not (makes_envs(env) or has_recipe or _plays_on_a_copy(env)):
            refuse_held(env, *call.agents)
        seed = call.step if seed is None else seed  # so that a resumed run has the same
    with ExitStack() as stack:
        if makes_envs(env):
            copies = min(num_episodes, _MOST_COPIES) if isinstance(env, str) else None
            env = from_gymnasium(env, num_envs=copies)
            stack.callback(env.close)
        elif is_eager() and not _plays_on_a_copy(env):
            env, seed = _made_resettable(stack, env, seed)
        limit = _limit(max_episode_steps, env.max_episode_steps)
        play = Play.SCORES if game_score else Play.RETURNS
        has_seed = seed is not None
        compiles = not is_eager() or _compiles(env)
        agents = (len(team_names(env.observation_space, "by_agent")),) if by_agent else ()
        options = _Options(
            num_episodes, bool(greedy), bool(normalize), limit, has_seed, play, compiles, agents
        )
        if not is_eager():
            return _compiled(policy, env, options, seed_words(0 if seed is None else seed))
        if compiles:
            seed = seed_words(_count_call(env) if seed is None else seed)
        is_ours = are_ours(policy, "__call__", "act", "batch", "batch_mode")
        if not (compiles and is_ours) or setting("jax_disable_jit"):
            return _each_member(policy, env, options, _in_python_loop, seed)
        if parts_in(env, PythonEnv):  # so that one member's simulators serve them all
            return _each_member(policy, env, options, _compiled, seed)
        return _compiled(policy, env, options, seed)


def _count_call(env: VectorEnv) -> int:
    count = _unseeded_calls[env] = _unseeded_calls.get(env, -1) + 1
    return count


def _made_resettable(stack: ExitStack, env: Any, seed: Seed) -> tuple[VectorEnv, Seed]:
    """Return an environment that may be reset until the stack unwinds, and a seed for that."""
    is_set_aside = False
    if isinstance(core := innermost(env), GymnasiumEnv):
        own = core._runner
        is_set_aside = stack.enter_context(core._set_aside())
        for part in parts_in(env, TransformedEnv) if is_set_aside else ():
            stack.callback(setattr, part, "_episode_return", part._episode_return)
        first = own.seed if own.last_seed is None else own.last_seed
        # It goes back to where it was, so its own stream would give each call the same episodes.
        if seed is None and first is not None:
            seed = scrambled(first, _count_call(env))
        elif seed is None and is_set_aside:
            seed = int(np.random.default_rng().integers(2**30))
    if not is_set_aside:
        refuse_under_way(env)
        stack.enter_context(restarting(env))
    if not isinstance(env, VectorEnv):
        env = from_gymnasium(env)
        open_runners.difference_update(env._runners())
    return env, seed


def _limit(asked: int | None, own: int | None) -> Limit:
    if asked is None:
        return Limit(_ENDLESS, True) if own is None else Limit(None, False)
    return Limit(asked if own is None or asked < own else None, False)


def _compiles(env: VectorEnv) -> bool:
    return all(not x._on_host and are_ours(x, "step", "reset") for x in parts_in(env, VectorEnv))


def _plays_on_a_copy(env: object) -> bool:
    if not isinstance(env, VectorEnv):
        return False
    return _compiles(env) and all(part._can_be_copied for part in parts_in(env, CompiledEnv))


def _sweep_shape(policy: object, env: VectorEnv) -> tuple[int, ...]:
    first, second = sweep_shape_of(policy), sweep_shape_of(env)
    if first and second and first != second:
        raise ValueError(
            f"the policy is a sweep of shape {first}, and the environment one of shape {second}. "
            "Sweep both alike, or only one of them."
        )
    return first or second


def _episodes(policy: Any, env: VectorEnv, options: _Options, seed: Seed, play: Any) -> Array:
    """Reset an environment, and play it by ``play_on_host`` or ``play_traced``."""
    words = _reset(env, options, seed)
    player = DeployedPolicy(policy, env.num_envs, options.greedy, options.normalize, words)
    if words is not None:
        player.seed_own_keys(*inputs_for(player, env))
    returns, env = play(player, env, options.num_episodes, options.limit, options.agents)
    for part in parts_in(env, CompiledEnv) if options.compiles else ():
        part._release()
    return returns


def _reset(env: VectorEnv, options: _Options, seed: Seed) -> Array | None:
    """Start the episodes of an evaluation, and return the seed for the policy's draws."""
    if not options.compiles:
        if isinstance(innermost(env), GymnasiumEnv) and env.num_envs > 1 and seed is not None:
            seed = scrambled(checked_seed(seed) or 0)
        env.reset(seed)
        return None if seed is None else seed_words(seed)
    words: Any = seed
    for stream in [] if options.has_seed else streams_of(env)[:1]:
        words = derive(stream._key ^ words, "evaluation")
    for wrapper in parts_in(env, TransformedEnv):
        wrapper._play = options.play
    borrowed = parts_in(env, CompiledEnv)
    for part in borrowed:
        part._play = options.play
        words = part._borrow(words, is_given=options.has_seed)
    if borrowed:
        cut_episodes(parts_in(env, VectorEnv))
    else:
        env.reset(words)
    return words


def _in_python_loop(policy: Any, env: VectorEnv, options: _Options, seed: Seed) -> Array:
    """Play on the environment itself, which a function may close over."""
    with _restoring(env) if options.compiles else playing(env, options.play):
        return _episodes(policy, env, options, seed, play_on_host)


@contextmanager
def _restoring(env: VectorEnv) -> Iterator[None]:
    """After the block, put an environment that compiles back as it was."""
    before = [(node, dict(vars(node)), dict(node._traced)) for node in walk([env])[1]]
    try:
        yield
    finally:
        for node, static, traced in before:
            if "_play" in vars(node):
                delattr(node, "_play")
            for name, value in static.items():
                setattr(node, name, value)
            write_back([node], {(0, name): value for name, value in traced.items()})


def _each_member(
    policy: Any, env: VectorEnv, options: _Options, play: Callable[..., Array], seed: Seed
) -> np.ndarray:
    sweep = _sweep_shape(policy, env)
    returns = np.empty((*sweep, options.num_episodes, *options.agents))
    for member in np.ndindex(sweep):
        own, member_env = [
            jax.tree.map(itemgetter(member), Agent(part=x)).part if sweep_shape_of(x) else x
            for x in (policy, env)
        ]
        returns[member] = play(with_env(own, env, member_env), member_env, options, seed)
    return returns


def _traced_returns(
    policy: Any, env: VectorEnv, options: _Options, seed: Array, failure: Failure
) -> Any:
    """Play all members under ``vmap``. Return the returns and the check results."""
    parts = {"policy": policy, "env": env}

    def play(swept: Agent) -> Any:
        copy = copy_parts(member_env := getattr(swept, "env", env))
        own = with_env(with_env(getattr(swept, "policy", policy), env, copy), member_env, copy)
        with collect_checks(failure) as results:
            return _episodes(own, copy, options, seed, partial(play_traced, original=env)), results

    for _ in _sweep_shape(policy, env):
        play = jax.vmap(play)
    returns, results = play(Agent(**{name: x for name, x in parts.items() if sweep_shape_of(x)}))
    return returns, results.worst()


def _compiled(policy: Any, env: VectorEnv, options: _Options, seed: Any) -> Array:
    """Play as a part of the caller's trace or, outside one, in one compiled call."""
    if not is_eager():
        returns, results = _traced_returns(policy, env, options, seed, on_failure())
        results.enforce()
        return returns

    def make(constants: Constants) -> Any:
        def evaluation(both: Agent, seed: Array) -> Any:
            with constants.recording():
                return _traced_returns(both.policy, both.env, options, seed, Failure.RAISED)

        return jax.jit(evaluation)

    program = cached_program(policy, (options, walk([policy, env])[0]), make)
    both = Agent(policy=policy, env=env)
    if parts_in(env, CompiledEnv):  # weights on several devices would have each of them play
        both = jax.tree.map(_on_one_device, both)
    returns, results = program(both, seed)
    results.enforce()
    return on_host(returns).astype(float)


def _on_one_device(x: Any) -> Any:
    return on_host(x) if isinstance(x, jax.Array) and len(x.sharding.device_set) > 1 else x
