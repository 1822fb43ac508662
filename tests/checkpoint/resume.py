"""Short runs of the example agents. As a program, it takes the second half of each."""

import importlib.util
import sys
from pathlib import Path

import jax
import numpy as np

from coaxlike import checkpoint, envs

RUNS = {
    "rainbow": ("CartPole-v1", {"WARM_UP": 3}, {"num_steps": 20}),
    "ppo": ("CartPole-v1", {"ROLLOUT": 4, "EPOCHS": 1, "MINIBATCHES": 2}, {}),
    "sac": ("Pendulum-v1", {"WARM_UP": 7}, {"units": 8}),
}


def build(name, seed):
    """An agent, and a function that takes its steps from ``start`` to ``stop``."""
    path = Path(__file__).parents[2] / "docs" / "examples" / f"{name}.py"
    spec = importlib.util.spec_from_file_location(name, path)
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    env_id, constants, options = RUNS[name]
    vars(example).update(constants)
    env = envs.make(env_id, num_envs=48, seed=seed, max_episode_steps=7)

    @jax.jit(compiler_options={"xla_backend_optimization_level": 0})  # compiles much sooner
    def steps(agent, start, stop):
        return jax.lax.fori_loop(start, stop, lambda t, agent: example.step(agent, t)[0], agent)

    return example.make(env, seed, **options), steps


if __name__ == "__main__":
    for name in RUNS:
        like, steps = build(name, seed=1)
        agent = steps(checkpoint.load(Path(sys.argv[1], name), like), 10, 20)
        np.savez(Path(sys.argv[1], name), *jax.tree.leaves(agent))
