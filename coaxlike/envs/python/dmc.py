"""The tasks of the DeepMind Control Suite as Gymnasium environments."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box

from coaxlike._base.extras import import_extra
from coaxlike._base.public import stored
from coaxlike.ops.arrays.arguments import as_count
from coaxlike.typing import ArrayLike


def make_dmc(
    domain: str,
    task: str,
    seed: int | None = 0,
    max_episode_steps: int = 1000,
    height: int = 84,
    width: int = 84,
    camera_id: int | str = 0,
    *,
    action_repeat: int = 1,
) -> gymnasium.Env:
    """Make a task of the DeepMind Control Suite (Tassa et al. 2018). Needs the ``dmc`` extra.

    An observation is all of the task's readings in one ``float32`` vector. An episode that ends on
    the task's own time limit is truncated, not terminated. ``render()`` gives an RGB array of
    ``height`` by ``width`` pixels, from the camera ``camera_id``.

    Args:
        domain: The body, such as ``"walker"``.
        task: What it has to do, such as ``"walk"``.
        seed: Seeds the initial states, until ``reset(seed=...)`` seeds them anew.
        max_episode_steps: The number of steps after which an episode is truncated at the latest.
        action_repeat: The number of the task's own steps, or frames, that one step lasts. Their
            rewards are summed, and the step stops short where the episode ends. Papers that use it
            count frames, so 100,000 frames at a repeat of 2 are 50,000 steps here.

    >>> env = make_dmc("cartpole", "swingup")  # doctest: +SKIP
    >>> env.observation_space  # doctest: +SKIP
    Box(-inf, inf, (5,), float32)
    """
    options = {"seed": seed, "action_repeat": as_count(action_repeat, "action_repeat")}
    camera = {"height": height, "width": width, "camera_id": camera_id}
    # Made from a spec that is never registered, so that no call can leave settings for the next.
    spec = EnvSpec(
        f"{domain}_{task}-v1",
        entry_point=f"{__name__}:ControlSuiteEnv",
        max_episode_steps=max_episode_steps,
        kwargs={"domain": domain, "task": task, **options, **camera},
    )
    return gymnasium.make(spec)


@stored
class ControlSuiteEnv(gymnasium.Env):
    """What :func:`make_dmc` wraps in a time limit."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012
    _action_repeat = 1

    def __init__(
        self,
        domain: str,
        task: str,
        seed: int | None,
        render_mode: str = "rgb_array",
        action_repeat: int = 1,
        **camera: int | str,
    ) -> None:
        suite = import_extra("dm_control.suite", "dmc")
        self.render_mode = render_mode
        self._camera, self._action_repeat = camera, action_repeat
        self._task_env = suite.load(domain, task, task_kwargs={"random": seed})
        size = sum(int(np.prod(s.shape)) for s in self._task_env.observation_spec().values())
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float32)
        actions = self._task_env.action_spec()
        low, high = (
            np.full(actions.shape, bound, np.float32)
            for bound in (actions.minimum, actions.maximum)
        )
        self.action_space = Box(low, high, dtype=np.float32, seed=seed)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._task_env.task.random.seed(seed)
        return _observation(self._task_env.reset()), {}

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = 0.0
        for _ in range(self._action_repeat):
            step = self._task_env.step(np.asarray(action))
            reward += float(step.reward or 0.0)
            if step.last():
                break
        # The suite marks a true ending by a discount of 0, and keeps 1 at its time limit.
        terminated = bool(step.last() and step.discount == 0)
        truncated = bool(step.last()) and not terminated
        return _observation(step), reward, terminated, truncated, {}

    def render(self) -> np.ndarray:
        return np.asarray(self._task_env.physics.render(**self._camera))

    def close(self) -> None:
        self._task_env.close()


def _observation(step: Any) -> np.ndarray:
    return np.concatenate([np.ravel(x) for x in step.observation.values()], dtype=np.float32)
