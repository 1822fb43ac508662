"""Rainbow (Hessel et al. 2018): double, n-step, prioritised, dueling, distributional, noisy DQN."""

import argparse
from functools import partial

import haiku as hk
import jax
import optax

import coaxlike
from coaxlike import envs, training
from coaxlike.experience_replay import PrioritizedReplayBuffer
from coaxlike.layers import NoisyLinear
from coaxlike.reward_tracing import NStep
from coaxlike.schedules import StepwiseLinearFunction
from coaxlike.td_learning import DoubleQLearning

WARM_UP, BINS = 1_000, 51


def make(env, seed, num_steps, learning_rate=2e-3, value_range=(-105, 105)):
    def network(S, is_training):
        features = jax.nn.relu(NoisyLinear(64)(jax.nn.relu(hk.Linear(64)(S))))
        value = NoisyLinear(BINS)(features)[:, None]
        advantage = NoisyLinear(env.action_space.n * BINS)(features).reshape(len(S), -1, BINS)
        return {"logits": value + advantage - advantage.mean(axis=1, keepdims=True)}

    q = coaxlike.StochasticQ(network, env, value_range, BINS, random_seed=seed)
    q_targ = q.copy()
    optimizer = optax.adam(StepwiseLinearFunction((0, learning_rate), (num_steps, 0)))
    return coaxlike.Agent(
        env=env,
        q=q,
        q_targ=q_targ,
        pi=coaxlike.EpsilonGreedy(q, epsilon=0),  # the noise in the weights explores
        beta=StepwiseLinearFunction((0, 0.4), (num_steps, 1.0)),
        learner=DoubleQLearning(q, None, q_targ, optimizer, online_selects=True),
        tracer=NStep(n=5, gamma=0.99).allocate(env),
        buffer=PrioritizedReplayBuffer(100_000, alpha=0.5, random_seed=seed).allocate(env),
    )


def learn(agent):
    batch = agent.buffer.sample(64)
    metrics, priority = agent.learner.update(batch, return_priority=True)
    agent.buffer.update(batch.idx, priority)
    return metrics


def step(agent, t):
    agent.buffer.beta = agent.beta(t)
    S = agent.env.observation
    A, logP = agent.pi.act(S)
    outcome = agent.env.step(A)
    batch, valid = agent.tracer.step(S, A, logP, outcome)
    agent.buffer.add(batch, where=valid)  # at the highest priority so far
    agent.q_targ.periodic_update(agent.q, t, period=100)
    return agent, (outcome, agent.when(t >= WARM_UP, learn))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--jax", action="store_true", help="use the JAX version of the environment")
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    source = envs.make if args.jax else partial(envs.from_gymnasium, compiled=True)
    env = source(args.env, num_envs=1, seed=args.seed)
    result = training.run(step, make(env, args.seed, args.steps), args.steps)
    score = training.evaluate(result.agent.pi, args.env, seed=args.seed + 1_000).mean()
    print(f"mean return over 100 episodes: {score:.1f}")
    return score, result


if __name__ == "__main__":
    training.set_num_threads(1)  # for networks this small, more would only slow a step
    training.cache_compilations()
    main()
