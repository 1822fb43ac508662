"""Finds which suite an environment belongs to, so that errors can name the right adapter."""

import sys
from collections.abc import Callable
from typing import Any

import gymnasium

from coaxlike._compat import computing_now
from coaxlike.envs.base import VectorEnv
from coaxlike.envs.dynamics import Dynamics

NO_LIMIT = 2**31 - 1  # a time limit that no episode reaches, for suites that count in int32
TAKES_TURNS = (
    "is a game whose players take turns, and an adapter for teams needs agents that act at once. "
    "For such games, see coaxlike.envs.from_pgx and coaxlike.envs.against."
)

_CRAFTAX = "craftax.environment_base.environment_bases"

# For each from_ function: the suite's name, a module, and the base classes in that.
_SUITES = {
    "playground": ("MuJoCo Playground", "mujoco_playground", ["MjxEnv"]),
    "brax": ("Brax", "brax.envs", ["Env"]),
    "pgx": ("Pgx", "pgx", ["Env"]),
    "jumanji": ("Jumanji", "jumanji", ["Environment"]),
    "craftax": ("Craftax", _CRAFTAX, ["EnvironmentAutoReset", "EnvironmentNoAutoReset"]),
    "envpool": ("EnvPool", "envpool.python.envpool", ["EnvPoolMixin"]),
    "gymnax": ("gymnax", "gymnax.environments.environment", ["Environment"]),
    "jaxmarl": ("JaxMARL", "jaxmarl.environments", ["MultiAgentEnv"]),
    "pettingzoo": ("PettingZoo", "pettingzoo", ["ParallelEnv", "AECEnv"]),
    "gymnasium": ("Gymnasium", "gymnasium", ["Env"]),
}


def suite_of(env: object) -> str | None:
    # This imports nothing: an environment of a suite that is not imported cannot exist.
    for suite, (_, module, names) in _SUITES.items():
        bases = tuple(getattr(sys.modules.get(module), name, ()) for name in names)
        if isinstance(env, bases):
            inner = getattr(env, "unwrapped", env)  # Playground uses Brax's wrappers
            return suite_of(inner) if suite == "brax" and inner is not env else suite
    return "gymnasium" if isinstance(env, gymnasium.vector.VectorEnv) else None


def advice(env: object) -> str:
    """Return a sentence, to append to an error, that names the adapter for an environment."""
    if isinstance(env, VectorEnv):
        return " That is a VectorEnv already: use it as it is."
    if isinstance(env, Dynamics):
        return " That is a Dynamics: use coaxlike.envs.make."
    if (suite := suite_of(env)) is None:
        return ""
    return f" That is an environment of {_SUITES[suite][0]}: use coaxlike.envs.from_{suite}."


def loaded(suite: str, env: Any, options: dict[str, Any], load: Callable[[], Any]) -> Any:
    """Return ``load()`` if ``env`` is a name, and else ``env``, once its suite has been checked."""
    if isinstance(env, str):
        with computing_now():  # its arrays are static, also in a sweep
            return load()
    if suite_of(env) != suite:
        raise TypeError(
            f"env must be a name or an environment of {_SUITES[suite][0]}, got an object of type "
            f"{type(env).__name__}.{advice(env)}"
        )
    if options:
        raise TypeError(f"options go with a name: give {min(options)!r} to {type(env).__name__}")
    return env


def check_name(suite: str, name: str, known: Any) -> None:
    if name not in known:
        raise ValueError(
            f"{_SUITES[suite][0]} has no environment {name!r}: expected one of "
            + ", ".join(sorted(known))
        )


def refuse_wrapper(layer: object, *kinds: type) -> None:
    if isinstance(layer, kinds):
        raise TypeError(
            "env must be one environment that does not reset itself, but it has a "
            f"{type(layer).__name__}. Leave that out, or pass env.unwrapped, and give num_envs."
        )
