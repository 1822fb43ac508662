"""The DQN example on CartPole-v1, after its warm-up. `--source` is one of `agents.SOURCES`.

With `--by-call 1`, each step is one `training.call`.
"""

from benchmarks.harness import protocol
from benchmarks.ours import agents
from benchmarks.workloads import trees
from coaxlike import training
from docs.examples import dqn


def setup(source="gymnasium", steps=2_000, by_call=0):
    agent = dqn.make(agents.SOURCES[source]("CartPole-v1", num_envs=1, seed=0), 0, 50_000)
    advance = agents.stepper(dqn.step, agent, agent.q_targ)
    advance(dqn.WARM_UP)

    def one_step(agent, t):
        return dqn.step(agent, t)[1]

    def call_each_step():
        for t in range(steps):
            training.call(agent, one_step, dqn.WARM_UP + t)

    return protocol.training(
        call_each_step if by_call else lambda: advance(steps),
        steps,
        lambda: trees.adam_steps(agent.learner.optimizer_state),
        parameters=trees.size(agent.q.params),
        envs=agent.env.num_envs,
    )


if __name__ == "__main__":
    protocol.main(setup)
