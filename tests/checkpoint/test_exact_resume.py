import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from coaxlike import checkpoint
from tests.checkpoint import resume


@pytest.mark.slow
def test_20_steps_equal_10_and_10_more_in_a_new_process(tmp_path):
    expected = {}
    for name in resume.RUNS:
        agent, steps = resume.build(name, seed=0)
        checkpoint.save(tmp_path / name, half := steps(agent, 0, 10))
        expected[name] = jax.tree.leaves_with_path(whole := steps(agent, 0, 20))
        before, after = (jax.tree.leaves(getattr(x, "q", x.pi).params)[0] for x in (half, whole))
        assert (before != after).any()

    root = Path(__file__).parents[2]
    # XLA has a thread for each device, and how it shares out a loop can change the last bit.
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(jax.device_count("cpu"))}
    subprocess.run([sys.executable, "-m", resume.__name__, tmp_path], cwd=root, env=env, check=True)
    for name, leaves in expected.items():
        with np.load(tmp_path / f"{name}.npz") as resumed:
            for (path, leaf), got in zip(leaves, resumed.values(), strict=True):
                assert got.tobytes() == np.asarray(leaf).tobytes(), (name, path)
