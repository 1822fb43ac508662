"""A run's folder of checkpoints."""

import math
import os
import tempfile
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from coaxlike._base.hosts import from_each
from coaxlike.checkpoint.container import FilePath, Opened
from coaxlike.checkpoint.folders import open_latest, path_for, prune
from coaxlike.checkpoint.parts import Parts
from coaxlike.checkpoint.restoring import restore, restore_best
from coaxlike.checkpoint.trees import warn_of_unsaved, write
from coaxlike.core.agent import Agent
from coaxlike.training.periodic import Evaluation, learned_part
from coaxlike.training.settings import Settings, unsaved_state

_DAMAGED = -2


class Folder:
    """Resumes an agent in place, and saves it.

    Attributes:
        step: The step of the last save or of the resume, or else the run's first.
        env_steps: How many environment steps the resumed run had made, if that is known.
    """

    def __init__(
        self,
        path: FilePath,
        keep: int,
        sweep_axes: int,
        has_many_hosts: bool,
        evaluation: Evaluation | None,
    ) -> None:
        self._path, self._keep, self._evaluation = os.fspath(path), keep, evaluation
        self._sweep_axes, self._has_many_hosts = sweep_axes, has_many_hosts
        self.env_steps: int | None = None
        try:
            Path(path).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            error.add_note(
                f"checkpoint_dir must be a folder that can be written, got {self._path!r}"
            )
            raise

    def resume(self, agent: Agent, start: int, num_steps: int) -> int:
        """Give the agent the values of the newest good checkpoint. Gives the step to go on at."""
        parts = Parts(agent)
        self.step, self._settings = start, Settings(parts, self._sweep_axes)
        with ExitStack() as stack:
            found = self._open(stack)
            if found is not None and found[0] < start:
                warnings.warn(
                    f"the newest checkpoint in {self._path} is of step {found[0]}, before "
                    f"start={start}. The agent goes on as it is.",
                    stacklevel=3,
                )
            elif found is not None:
                step, path, file = found
                self._restore(path, file, parts)
                self._settings.compare(file.notes.get("settings", {}), self._path)
                self.step, self.env_steps = step, file.notes.get("env_steps")
        if self.step > max(num_steps, start):
            warnings.warn(
                f"the newest checkpoint in {self._path} is of step {self.step}, beyond "
                f"num_steps={num_steps}. The agent is that of step {self.step}.",
                stacklevel=3,
            )
        self._unsaved = unsaved_state(Parts(agent))
        self._named: set[str] = set()
        return self.step

    def _restore(self, path: Path, file: Opened, parts: Parts) -> None:
        evaluation, best = self._evaluation, None
        if evaluation is not None and evaluation._keep_best:
            best = restore_best(path, file, Parts(learned_part(parts.tree)))
        restore(path, file, parts, in_place=True)
        if evaluation is not None:
            evaluation._resume(file.notes.get("evaluation"), best)

    def _open(self, stack: ExitStack) -> Any:
        """The newest whole checkpoint that every process has."""
        found, most = None, math.inf
        while True:
            if found is None or found[0] > most:
                try:
                    found = stack.enter_context(open_latest(self._path, most))
                except ValueError:
                    if self._has_many_hosts:
                        from_each(_DAMAGED)  # or the others would wait for ever
                    raise
            own = -1 if found is None else found[0]
            steps = from_each(own) if self._has_many_hosts else [own]
            if _DAMAGED in steps:
                raise ValueError(f"another process cannot read its checkpoints in {self._path}")
            if len(set(steps)) == 1:
                return found
            if (most := min(steps)) < 0:
                raise ValueError(
                    f"the processes have no checkpoint in common: in {self._path}, they have those "
                    f"of the steps {steps}, where -1 is none. Copy one to every host."
                )
            warnings.warn(
                f"the processes' newest checkpoints are of the steps {steps}, so all go back",
                stacklevel=4,
            )

    def save(self, agent: Agent, step: int, env_steps: int | None) -> None:
        parts = Parts(agent)
        notes, best = {"settings": self._settings.record, "env_steps": env_steps}, None
        if self._evaluation is not None:
            notes["evaluation"], best = self._evaluation._notes(), self._evaluation.best
        write(path_for(self._path, step), parts, {}, notes, best)
        self.step = step
        prune(self._path, step, self._keep)
        now = unsaved_state(parts)
        changed = {name for name, state in now.items() if self._unsaved.get(name) != state}
        if changed := changed - self._named:
            self._named |= changed
            warn_of_unsaved(sorted(changed))
