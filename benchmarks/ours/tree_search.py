"""Self-play on Pgx's Connect Four, with a Gumbel search by the rules for each move."""

import jax

import coaxlike
from benchmarks.harness import protocol
from benchmarks.workloads import searching, trees
from coaxlike import envs as environments
from coaxlike import search, training


def predict(nets, S):
    return nets.model(S["observation"])


def step(agent, t):
    A, found = agent.pi.act(agent.env.observation)
    agent.env.step(A)
    agent.targets, agent.moves = (found.policy, found.V), agent.moves + 1
    return agent, {}


def setup(moves=40, envs=128, simulations=32):
    env = environments.with_state(environments.from_pgx("connect_four", envs, seed=0))
    model = coaxlike.Network(searching.network, env.observation["observation"], random_seed=0)
    pi = search.RulesSearch(
        predict, {"model": model}, env, num_simulations=simulations, gamma=searching.GAMMA
    )
    agent = coaxlike.Agent(env=env, pi=pi, targets=searching.no_targets(envs), moves=0)

    def run():
        t = int(agent.moves)
        training.run(step, agent, t + moves, start=t, chunk_size=moves, progress=False)
        jax.block_until_ready(agent.targets)

    work = {"parameters": trees.size(model.params), "envs": envs, "simulations": simulations}
    return protocol.training(run, moves * envs, lambda: int(agent.moves), **work)


if __name__ == "__main__":
    protocol.main(setup)
