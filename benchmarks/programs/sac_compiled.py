"""The SAC of docs/examples, compiled. With `--metrics 1`, the step also reports its metrics."""

import jax.numpy as jnp

import coaxlike
from benchmarks.programs import agents, protocol, trees
from coaxlike.experience_replay import SimpleReplayBuffer
from docs.examples import sac as example


def setup(steps=500, capacity=50_000, metrics=0):
    env = coaxlike.envs.make("Pendulum-v1", num_envs=1, seed=0)
    agent = example.make(env, seed=0)
    agent.buffer = SimpleReplayBuffer(capacity, random_seed=0).allocate(env)

    def step(agent, t):
        agent, report = example.step(agent, jnp.where(t < capacity, 0, example.WARM_UP))
        return agent, report if metrics else None

    advance = agents.stepper(step, agent, agent.targets)
    advance(capacity)
    return protocol.training(
        lambda: advance(steps),
        steps,
        lambda: trees.adam_steps(agent.actor.optimizer_state),
        parameters=trees.size([agent.pi.params, agent.qs.params]),
        batch_size=256,
        capacity=agent.buffer.capacity,
        envs=env.num_envs,
    )


if __name__ == "__main__":
    protocol.main(setup)
