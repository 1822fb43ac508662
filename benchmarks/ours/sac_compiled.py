"""The SAC of docs/examples, compiled. With `--metrics 1`, the step also reports its metrics.

`--replace` is 1 to sample with replacement, 0 for without, or -1 to do as the example does.
"""

import jax.numpy as jnp

import coaxlike
from benchmarks.harness import protocol
from benchmarks.ours import agents
from benchmarks.workloads import trees
from coaxlike.experience_replay import SimpleReplayBuffer
from docs.examples import sac as example


def setup(steps=500, capacity=50_000, batch_size=256, envs=1, units=64, metrics=0, replace=-1):
    class Buffer(SimpleReplayBuffer):
        def sample(self, _, **options):
            return super().sample(batch_size, **(options if replace < 0 else {"replace": replace}))

    env, warm_up = coaxlike.envs.make("Pendulum-v1", num_envs=envs, seed=0), capacity // envs
    agent = example.make(env, seed=0, units=units)
    agent.buffer = Buffer(capacity, random_seed=0).allocate(env)

    def step(agent, t):
        agent, report = example.step(agent, jnp.where(t < warm_up, 0, example.WARM_UP))
        return agent, report if metrics else None

    advance = agents.stepper(step, agent, agent.targets)
    advance(warm_up)
    return protocol.training(
        lambda: advance(steps),
        steps * envs,
        lambda: trees.adam_steps(agent.actor.optimizer_state),
        lambda: agents.dispatched_on_a_gpu(step, agent),
        parameters=trees.size([agent.pi.params, agent.qs.params]),
        batch_size=batch_size,
        capacity=agent.buffer.capacity,
        envs=env.num_envs,
    )


if __name__ == "__main__":
    protocol.main(setup)
