"""DQN with hindsight experience replay (Andrychowicz et al. 2017), which flips bits to a goal."""

import argparse

import haiku as hk
import jax.numpy as jnp
import optax

import coaxlike
from coaxlike import envs, training
from coaxlike.experience_replay import Hindsight, SequenceBuffer
from coaxlike.schedules import StepwiseLinearFunction
from coaxlike.td_learning import QLearning

NUM_ENVS, WARM_UP = 16, 100


def make(env, seed, num_steps, relabel=0.8, learning_rate=2e-3):
    def network(S, is_training):
        X = jnp.concatenate([S["observation"], S["desired_goal"]], axis=-1)
        return hk.nets.MLP([256, env.action_space.n])(2 * X - 1)

    q = coaxlike.Q(network, env, random_seed=seed)
    q_targ, rules = q.copy(), env.dynamics
    optimizer = optax.adam(StepwiseLinearFunction((0, learning_rate), (num_steps, 0)))
    return coaxlike.Agent(
        env=env,
        q=q,
        q_targ=q_targ,
        pi=coaxlike.EpsilonGreedy(q, epsilon=0.2),
        learner=QLearning(q, q_targ=q_targ, optimizer=optimizer),
        buffer=SequenceBuffer(100_000, random_seed=seed).allocate(env),
        hindsight=Hindsight(
            rules.compute_reward, rules.compute_terminated, strategy="future", probability=relabel
        ),
    )


def learn(agent):
    metrics = agent.learner.update(agent.buffer.sample(128, gamma=0.9, hindsight=agent.hindsight))
    agent.q_targ.soft_update(agent.q, tau=0.02)
    return metrics


def step(agent, t):
    S = agent.env.observation
    A, _ = agent.pi.act(S)
    outcome = agent.env.step(A)
    agent.buffer.add(S, A, outcome)
    return agent, (outcome, agent.when(t >= WARM_UP, learn))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bits", type=int, default=20)
    parser.add_argument("--steps", type=int, default=20_000, help=f"of {NUM_ENVS} environments")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-hindsight", action="store_true", help="replay only the true goals")
    args = parser.parse_args(argv)

    env = envs.make("BitFlipping-v0", NUM_ENVS, seed=args.seed, num_bits=args.bits)
    agent = make(env, args.seed, args.steps, relabel=0.0 if args.no_hindsight else 0.8)
    result = training.run(step, agent, args.steps)
    test_env = envs.make("BitFlipping-v0", 100, num_bits=args.bits)
    returns = training.evaluate(result.agent.pi, test_env, 1_000, seed=args.seed + 1_000)
    success = (returns > -args.bits).mean()  # an episode that fails gets -1 at every step
    print(f"reached the goal in {success:.1%} of 1,000 episodes")
    return success, result


if __name__ == "__main__":
    training.cache_compilations()
    main()
