"""Switches each of the library's private speed devices off, so that its gain can be measured.

CONTRIBUTING.md lists the devices. This file imports coaxlike only when a switch is used.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock


def _private(path: str) -> Any:
    module, _, name = f"coaxlike.{path}".rpartition(".")
    return getattr(importlib.import_module(module), name)


def _set(path: str, value: object) -> None:
    mock.patch(f"coaxlike.{path}", value).start()


def _replace(path: str, new: object) -> None:
    """Replace a function or a class, also in each module that has imported it by name."""
    old, name = _private(path), path.rpartition(".")[2]
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("coaxlike") and vars(module).get(name) is old:
            mock.patch.object(module, name, new).start()


def _always_copy_replay() -> None:
    copy = _private("_rows.storage._copy")
    _set("_rows.storage.Storage._give_up", lambda field, *place: copy(field._send(*place)))


def _always_draw_for_ties() -> None:
    draw_extreme = _private("ops.policies.selection._draw_extreme")

    def without_branch(*args: Any) -> Any:
        with mock.patch("jax.lax.platform_dependent", lambda cpu, default: default()):
            return draw_extreme(*args)

    _replace("ops.policies.selection._draw_extreme", without_branch)


SWITCHES: dict[str, Callable[[], None]] = {
    "packed_weights": lambda: _set("core.packing._LARGEST_PACKED", -1),
    "rewriting": lambda: _replace("core.tuning._faster", lambda eqn, is_eager: None),
    "compiler_options": lambda: _set("_compat.options._usable", lambda options: None),
    "unrolled_draws": lambda: _set("ops.sampling.draws._UNROLLED", "threefry2x32"),
    "lazy_ties": _always_draw_for_ties,
    "donation": _always_copy_replay,
    "ordered_writes": lambda: _replace("_rows.in_place._in_a_loop", lambda f, x: f(x)),
    "packed_rows": lambda: _set("_rows.tables._LARGEST_PACKED", -1),
    "spare_replay": lambda: _set("training.calls._AllOrNothing", _private("core.methods.Program")),
}
