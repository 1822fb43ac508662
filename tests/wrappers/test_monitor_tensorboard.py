import pickle
import re
import struct
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from tensorboardX.proto.event_pb2 import Event

from coaxlike.wrappers import TrainMonitor
from tests.wrappers.stubs import Counter, play


def read_events(folder):
    """For each tag, its (step, value) pairs from all event files under a folder."""
    found = defaultdict(list)
    for path in folder.rglob("events.*"):
        data = path.read_bytes()
        while data:  # a record is a length, a checksum, the event and another checksum
            (size,) = struct.unpack_from("<Q", data)
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            for v in event.summary.value:
                found[v.tag].append(
                    (event.step, v.histo if v.HasField("histo") else v.simple_value)
                )
    return {tag: sorted(pairs, key=lambda pair: pair[0]) for tag, pairs in found.items()}


@pytest.mark.parametrize(
    ("write_all", "losses"), [(False, [(4, 2)]), (True, [(2, 0), (3, 2), (4, 4)])]
)
def test_an_episode_can_be_read_back(tmp_path, write_all, losses):
    with TrainMonitor(Counter(length=3), tmp_path, tensorboard_write_all=write_all) as env:
        logdir = Path(env.tensorboard.logdir)
        env.reset()
        for t, action in enumerate([0, 2, 2]):
            env.step(action)
            env.record_metrics({"q/loss": 2 * t})
        env.reset()
    assert logdir.parent == tmp_path and re.fullmatch(r"\d{8}_\d{6}", logdir.name)
    events = read_events(logdir)
    [(step, histogram)] = events.pop("actions")
    assert step == 4 and list(histogram.bucket)[-3:] == [1, 0, 2]
    assert [step for step, _ in events.pop("episode/avg_step_duration_ms")] == [4]
    assert events == {
        "episode/episode": [(4, 1)],
        "episode/avg_reward": [(4, 2)],
        "episode/return": [(4, 6)],
        "episode/steps": [(4, 3)],
        "q/loss": losses,
    }


@pytest.mark.parametrize(
    ("space", "action", "counts"),
    [
        (Box(-1, 1, (2,)), np.array([0.25, -0.5]), [10]),
        (Box(-1, 1, (2,)), np.array([0.5, np.nan]), [5]),
        (Box(-1, 1, (2,)), np.array([1, np.nextafter(1, 0)]), [10]),
        (Box(-np.inf, np.inf, (1,)), np.array([1e30]), [5]),
        (Box(-1, 1, (1,)), np.array([np.nan]), []),
        (Discrete(3, start=-5), -5, [5]),
        (Dict(a=Discrete(2)), {"a": 1}, []),
    ],
)
def test_the_histogram_counts_every_finite_action(tmp_path, space, action, counts):
    with TrainMonitor(Counter(action_space=space), tmp_path) as env:
        play(env, action)
        env.reset()
    assert [sum(h.bucket) for _, h in read_events(tmp_path).get("actions", [])] == counts


@pytest.mark.parametrize("by_pickle", [False, True])
def test_a_resumed_monitor_adds_to_the_same_folder(tmp_path, by_pickle):
    with TrainMonitor(Counter(), tmp_path / "first") as env:
        play(env)
        play(env)
        if by_pickle:
            resumed = pickle.loads(pickle.dumps(env))
        else:
            resumed = TrainMonitor(Counter(), tmp_path / "second")
            resumed.set_counters(env.get_counters())
        with resumed:
            resumed.reset()
    assert read_events(tmp_path / "first")["episode/return"] == [(6, 10), (12, 10)]


def test_tensorboard_is_needed_only_when_asked_for(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    assert TrainMonitor(Counter()).tensorboard is None
    with pytest.raises(ImportError, match='"tensorboard" extra'):
        TrainMonitor(Counter(), tmp_path)
