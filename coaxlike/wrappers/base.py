"""What all of the wrappers have in common."""

import inspect
from typing import Any

import gymnasium

from coaxlike._env_attrs import get_env_attr, layers

_MISSING = object()


class ForwardingWrapper(gymnasium.Wrapper):
    """A wrapper through which the public attributes of all inner layers can be read."""

    def __init__(self, env: gymnasium.Env) -> None:
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f"env must be a single gymnasium.Env, got {type(env).__name__}")
        super().__init__(env)
        # Under Autoreset, the step after an episode's last is in truth a reset.
        self._autoresets = any(isinstance(e, gymnasium.wrappers.Autoreset) for e in layers(env))

    def __getattr__(self, name: str) -> Any:
        # While it is being unpickled, a wrapper has no ``env`` yet.
        if not name.startswith("_") and name != "env":
            value = get_env_attr(self.env, name, _MISSING)
            if value is not _MISSING:
                return value
        raise AttributeError(
            f"neither {type(self).__name__} nor what it wraps has the attribute {name!r}"
        )

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Set an attribute on the outermost layer that has it, or with ``force`` on this one."""
        # Gymnasium's version asks hasattr, and so would take a forwarded attribute for our own.
        is_own = inspect.getattr_static(self, name, _MISSING) is not _MISSING
        if not is_own and self.env.set_wrapper_attr(name, value, force=False):
            return True
        if is_own or force:
            setattr(self, name, value)
        return is_own or force

    def render(self) -> Any:
        """Render the environment. Gives ``None`` if it cannot do so without a render mode."""
        try:
            return self.env.render()
        except (NotImplementedError, gymnasium.error.Error):
            if self.render_mode is not None:
                raise
            return None
