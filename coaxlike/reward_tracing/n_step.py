"""Returns over a fixed number of steps."""

import itertools
import operator
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Space

from coaxlike._base.checks import is_eager
from coaxlike._base.limits import MOST_UNROLLED, check_at_most
from coaxlike._base.per_env import for_rows
from coaxlike._base.transitions import TransitionBatch, unshared
from coaxlike._rows.allocation import as_size, check_room, conform, no_rows
from coaxlike._rows.frames import lend
from coaxlike.core.fields import Number, State
from coaxlike.core.methods import compiled
from coaxlike.envs.outcome import Outcome, episode_lengths
from coaxlike.envs.teams.outcome import (
    TeamOutcome,
    agent_space_of,
    check_level,
    for_each_agent,
    num_rows_for,
    step_rows,
)
from coaxlike.ops.values.returns import partial_return
from coaxlike.reward_tracing import delay_line
from coaxlike.reward_tracing.base import PendingSteps, Tracer, transition
from coaxlike.typing import Array, ArrayLike, Batch, HasSpaces

_REWARD = operator.attrgetter("r")


class NStep(Tracer):
    r"""Gives each step with the return of the next ``n`` steps, and the observation after them.

    .. math:: R_n = \sum_{k=0}^{n-1} \gamma^k R_{t+k}, \qquad I_n = \gamma^n

    (Sutton and Barto 2018, chapter 7). Where an episode ends within those steps, the sum stops
    there. If it terminated, ``In`` is 0 and the next observation and action repeat the row's own.
    If it was truncated after ``m`` of the steps, ``In`` is :math:`\gamma^m` and ``S_next`` is the
    final observation (Pardo et al. 2018, "Time limits in reinforcement learning").

    For one environment on the host, use :meth:`add` and :meth:`pop`. For many environments, or
    under a JAX transform, use :meth:`allocate` and :meth:`step`. Both give the same rows, oldest
    first.

    Args:
        gamma: The discount, in ``[0, 1]``. For :meth:`step`, it may be a vector with one for each
            environment.
        record_extra_info: Whether each row's ``extra_info`` holds the steps that it spans. It is
            a dict with the keys ``states``, ``actions``, ``rewards``, ``dones``, ``log_props`` and
            ``weights``, each a tuple of ``n + 1`` batches. An episode's last step repeats to fill
            the tuples, and is ``done`` there even if it was truncated.

    >>> tracer = NStep(n=2, gamma=0.5)
    >>> tracer.add(s=0, a=0, r=1.0, done=False)
    >>> tracer.add(s=1, a=0, r=2.0, done=False, truncated=True, s_next=2)
    >>> batch = tracer.flush()
    >>> batch.Rn.tolist(), batch.In.tolist(), batch.S_next.tolist()
    ([2.0, 2.0], [0.25, 0.5], [2, 2])
    """

    gamma = Number(0, 1, per_env=True)
    _line = State(per_device=True)
    _agent_space: Space | None = None  # set if its rows are the agents of a team

    def __init__(self, n: int, gamma: ArrayLike, record_extra_info: bool = False) -> None:
        super().__init__(gamma)
        self.n = as_size("n", n, MOST_UNROLLED if record_extra_info else None)
        self.record_extra_info = bool(record_extra_info)

    def allocate(self, env: HasSpaces) -> Self:
        """Make the arrays that :meth:`step` needs, and return this tracer.

        Args:
            env: Gives ``observation_space``, ``action_space`` and ``num_envs``, which is 1 if
                it is missing. With :func:`~coaxlike.envs.each_agent`, each agent of each game is
                traced by itself.
        """
        num_envs = num_rows_for(env)
        check_at_most("n, in an allocated tracer,", self.n, MOST_UNROLLED)
        check_room(num_envs * self.n, rows := no_rows(env))
        self._line = delay_line.empty_line(rows, num_envs, self.n)
        self._agent_space = agent_space_of(env)
        return self

    def step(
        self, S: Batch, A: Batch, logP: Array, outcome: Outcome | TeamOutcome
    ) -> tuple[TransitionBatch, jax.Array]:
        """Record a step of every environment, and return the transitions of ``n`` steps ago.

        A transition waits for the step that follows it, from which it takes ``S_next``, ``A_next``
        and ``logP_next``.

        Args:
            S: The observations, with leaves of shape ``(num_envs, ...)``.
            A: The actions taken there.
            logP: Their log-probabilities, of shape ``(num_envs,)``.
            outcome: What ``env.step(A)`` returned: a :class:`coaxlike.envs.Outcome`. If it is an
                episode's first step, as after ``env.reset()``, the episode before is truncated.

        Returns:
            A batch with one row an environment, and ``valid``, bools of shape ``(num_envs,)``.
            A row is not valid in the first ``n`` calls, or if its step only reset the
            environment. Leave such rows out, as ``buffer.add(batch, where=valid)`` does.
            For the agents of :doc:`a team </teams>`, there is a row for each, game after game.

        >>> from coaxlike.envs import make
        >>> env = make("CartPole-v1", num_envs=2, seed=0)
        >>> tracer, A = NStep(n=2, gamma=0.5).allocate(env), np.array([0, 1])
        >>> for _ in range(3):
        ...     batch, valid = tracer.step(env.observation, A, np.zeros(2), env.step(A))
        >>> batch.Rn.tolist(), valid.tolist()
        ([1.5, 1.5], [True, True])
        """
        if not self._is_allocated():
            raise ValueError("step needs arrays to work in: call tracer.allocate(env) first")
        check_level(self, outcome, self._agent_space)
        S, A, logP, outcome = step_rows(S, A, logP, outcome, self._agent_space)
        step = {"S": S, "A": A, "logP": logP, "R": outcome.R, "S_next": outcome.S_next}
        flags = outcome.terminated, outcome.truncated, outcome.valid
        return self._step(*unshared((step, flags, episode_lengths(outcome))))

    @compiled
    def _step(
        self, step: delay_line.Line, flags: tuple[jax.Array, ...], lengths: jax.Array
    ) -> tuple[TransitionBatch, jax.Array]:
        line = self._line
        if line["status"].shape[1:] != (self.n,):
            raise ValueError(
                f"expected a tracer allocated for (num_envs, n={self.n}) steps, got "
                f"{line['status'].shape}: allocate again after changing n, and step a sweep "
                "under vmap"
            )
        step = {**step, "status": delay_line.status_of(*flags)}
        step = {k: conform(x, line[k], len(line["status"]), k, lead=2) for k, x in step.items()}
        # An episode goes no further if the next step starts another one, or is not valid.
        is_over = (lengths == 1) | (step["status"] == delay_line.ABSENT)
        line = delay_line.truncate_newest(line, is_over)
        gamma = for_each_agent(self.gamma, self._agent_space)
        gamma = for_rows("NStep.gamma", gamma, line["status"].shape[:1])
        batch, valid = delay_line.trace_oldest(line, step, gamma)
        if self.record_extra_info:
            batch.extra_info = delay_line.extra_info(line, step)
        self._line = delay_line.push(line, step)
        return batch, valid

    def reset(self) -> None:
        """Drop every step that is held."""
        if is_eager() or not self._is_allocated():
            super().reset()
        if self._is_allocated():
            self._line = {**self._line, "status": jnp.zeros_like(self._line["status"])}

    def _cut_episodes(self) -> None:
        if is_eager():
            super()._cut_episodes()
        if self._is_allocated():
            self._line = delay_line.truncate_newest(self._line)

    @property
    def _sweep_shape(self) -> tuple[int, ...]:
        return tuple(self._line["status"].shape[:-2]) if self._is_allocated() else ()

    def _is_allocated(self) -> bool:
        return "_line" in self._traced

    def _can_trace(self, episode: PendingSteps) -> bool:
        return episode.ended or len(episode.steps) > self.n

    def _trace_one(self, episode: PendingSteps) -> TransitionBatch:
        gamma, n, steps = self.gamma, self.n, episode.steps
        if type(gamma) is not float:
            gamma = np.asarray(for_rows("NStep.gamma", gamma, (1,))).item()
        Rn, In = partial_return(map(_REWARD, itertools.islice(steps, n)), gamma)
        row = transition(steps[0], Rn, In, steps[n] if len(steps) > n else episode.final)
        if self.record_extra_info:
            row.extra_info = self._extra_info(episode)
        steps.popleft()
        return row

    def _extra_info(self, episode: PendingSteps) -> dict[str, tuple[Batch, ...]]:
        last, spanned = len(episode.steps) - 1, []
        for k in range(self.n + 1):
            step, done = episode.steps[min(k, last)], episode.ended and k >= last
            numbers = (np.array([x]) for x in (step.r, done, step.logp, step.w))
            spanned.append((lend(step.S), lend(step.A), *numbers))
        return delay_line.by_key(spanned)
