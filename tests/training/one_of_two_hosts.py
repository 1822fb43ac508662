"""One of two processes that train one PPO agent. Arguments: port, index, folder."""

import functools
import sys

import jax
import numpy as np
from jaxlib import _jax

from coaxlike import envs, ops, training
from tests.examples import load_example


def join(port, index):
    # JAX has no setting for the address that its CPU collectives listen on: it is the host's name.
    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        num_processes=2,
        process_id=int(index),
        coordinator_bind_address=f"127.0.0.1:{port}",
        cluster_detection_method="deactivate",
    )


def main(port, index, folder):
    join(port, index)
    ppo = load_example("ppo")
    ppo.ROLLOUT, ppo.EPOCHS, ppo.MINIBATCHES = 8, 1, 2
    agent = ppo.make(envs.make("CartPole-v1", 4, seed=0), 0, axis_name="hosts")
    before = ops.tree_ravel(agent.pi.params)
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "hosts")
    result = training.run(ppo.step, agent, 4, chunk_size=2, mesh=mesh, progress=False)
    np.savez(
        f"{folder}/{index}.npz",
        before=before,
        after=ops.tree_ravel(jax.tree.map(lambda x: x.addressable_data(0), agent.pi.params)),
        observations=agent.env.observation.addressable_data(0),
        loss=result.metrics["PPOClip/loss"],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
