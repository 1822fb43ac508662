"""Brings the info of Gymnasium's environments into one form: that of its vector environments."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from coaxlike.envs.dynamics import Info

_OF_THE_RESET = "final_obs", "_final_obs", "final_info", "_final_info"


def add_row(info: Info, row: Mapping[Any, Any], i: int, size: int) -> None:
    """Copy one environment's info into row ``i`` of a batch's. Other rows get 0 or ``None``."""
    for key, value in row.items():
        if isinstance(value, Mapping) and isinstance(info.setdefault(key, {}), dict):
            add_row(info[key], value, i, size)
        else:
            info[key] = _with_row(info.get(key), value, i, size)
        info.setdefault(f"_{key}", np.zeros(size, bool))[i] = True


def info_of_step(given: Any, size: int) -> Info:
    """A copy of a vector environment's info, with the final step's where it has reset already."""
    if not isinstance(given, Mapping):  # a list, from the wrapper DictInfoToList
        info: Info = {}
        for i, row in enumerate(given):
            add_row(info, row, i, size)
        return info
    info = {key: copy.deepcopy(x) for key, x in given.items() if key not in _OF_THE_RESET}
    if "final_info" in given:
        for i in np.flatnonzero(given.get("_final_info", np.ones(size))).tolist():
            add_row(info, _row_of(given["final_info"], i), i, size)
    return info


def _row_of(batch: Any, i: int) -> Any:
    if not isinstance(batch, Mapping):
        return batch[i]
    masks = {f"_{key}" for key in batch}
    return {
        key: _row_of(x, i)
        for key, x in batch.items()
        if key not in masks and (f"_{key}" not in batch or batch[f"_{key}"][i])
    }


def _with_row(column: Any, value: Any, i: int, size: int) -> np.ndarray:
    """Numbers of one shape make an array of a dtype that holds them all. The rest are objects."""
    is_numeric = isinstance(value, int | float | np.number | np.bool_) or hasattr(value, "dtype")
    if is_numeric and (array := np.asarray(value)).dtype.kind in "biuf":
        column = np.zeros((size, *array.shape), array.dtype) if column is None else column
        if getattr(column, "dtype", object) != np.dtype(object) and column.shape[1:] == array.shape:
            column = column.astype(np.result_type(column, array), copy=False)
            column[i] = array
            return column
    objects = np.empty(size, object)
    for j in range(0 if column is None else size):
        objects[j] = _row_of(column, j)
    objects[i] = copy.deepcopy(value)
    return objects
