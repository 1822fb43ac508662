"""The base class of environments that wrap others."""

from typing import Any

from coaxlike.envs.base import VectorEnv
from coaxlike.typing import Array, Batch, Seed


class Wrapper(VectorEnv):
    """Passes on to the environment ``env`` whatever a subclass does not change."""

    def __init__(self, env: VectorEnv) -> None:
        self.env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.max_episode_steps, self._reset_step_link = env.max_episode_steps, env._reset_step_link

    @property
    def _on_host(self) -> bool:  # type: ignore[override]
        return self.env._on_host

    @property
    def _is_in_jax(self) -> bool:
        return self.env._is_in_jax

    @property
    def _has_info(self) -> bool:
        return self.env._has_info

    @property
    def num_envs(self) -> int:
        return self.env.num_envs

    @property
    def starts(self) -> Array:
        return self.env.starts

    def _send(self, A: Batch, with_info: bool) -> Array | bool:
        return self.env._send(A, with_info)

    def _wait_for(self, done: Array) -> None:
        self.env._wait_for(done)

    def reset(self, seed: Seed = None) -> Batch:
        self.env.reset(seed)
        self._cut_episodes()
        return self.observation

    def close(self) -> None:
        self.env.close()

    def _cut_episodes(self) -> None:
        """Forget what the wrapper holds of the episodes under way."""

    def _derived_from(self, original: Batch, S: Batch, name: str = "S") -> Batch:
        """Return ``S``, and tell normalisers that its rows count where the original's do."""
        if (link := self._reset_step_link) is not None:
            link.record(self, S, link.valid_rows(original), name)
        return S


def innermost(env: Any) -> Any:
    """Return the environment inside all of the library's wrappers."""
    return innermost(env.env) if isinstance(env, Wrapper) else env
