"""R2D2 (Kapturowski et al. 2019), which learns to recall a cue after 20 steps."""

import argparse

import haiku as hk
import jax
import numpy as np
import optax

import coaxlike
from coaxlike import envs, ops, training
from coaxlike.experience_replay import SequenceBuffer
from coaxlike.learners import Learner

NUM_ENVS, WARM_UP, STEPS_PER_UPDATE = 16, 100, 2
BURN_IN, LENGTH, PERIOD = 4, 40, 10
GAMMA, N = 0.99, 5
RESCALING = ops.signed_hyperbolic, ops.signed_parabolic


def make(env, seed, memory=True, learning_rate=3e-3, units=32):
    def initial(batch_size):
        return hk.LSTM(units).initial_state(batch_size)

    def network(S, carry, is_training):
        X = jax.nn.relu(hk.Linear(units)(S))
        X, carry = hk.LSTM(units)(X, carry if memory else initial(len(S)))
        V, Adv = hk.Linear(1)(X), hk.Linear(env.action_space.n)(X)
        return V + Adv - Adv.mean(axis=1, keepdims=True), carry

    q = coaxlike.RecurrentQ(network, env, initial, random_seed=seed)
    q_targ, optimizer = (
        q.copy(),
        optax.chain(optax.clip_by_global_norm(1), optax.adam(learning_rate)),
    )
    buffer = SequenceBuffer(20_000, seed, alpha=0.9, beta=0.6, extras_period=PERIOD)
    return coaxlike.Agent(
        env=env,
        q=q,
        q_targ=q_targ,
        pi=coaxlike.EpsilonGreedy(q, epsilon=0.4 ** np.linspace(1, 8, env.num_envs)),
        learner=Learner(q_loss, {"q": q}, optimizer, fixed={"q_targ": q_targ}),
        buffer=buffer.allocate(env, extras=q.carry),
    )


def q_loss(nets, steps):
    inputs = steps.S, steps.starts, steps.extras
    Q, Q_selector, _ = nets.q.unroll(*inputs, S_next=steps.S_next, burn_in=BURN_IN)
    _, Q_next, _ = nets.q_targ.unroll(*inputs, S_next=steps.S_next, burn_in=BURN_IN)
    A, R, *ends = (x[BURN_IN:] for x in (steps.A, steps.R, steps.terminated, steps.truncated))
    V_next = ops.take_actions(Q_next, Q_selector.argmax(axis=-1))
    G = ops.n_step_returns(R, V_next, *ends, GAMMA, N, value_transform=RESCALING)
    errors = abs(ops.td_error(G, ops.take_actions(Q, A)))
    priorities = 0.9 * errors.max(axis=0) + 0.1 * errors.mean(axis=0)
    return (steps.W * 0.5 * (errors**2).mean(axis=0)).mean(), {"value": Q}, priorities


def learn(agent):
    steps = agent.buffer.sample_sequences(
        16, LENGTH, period=PERIOD, burn_in=BURN_IN, extras="first"
    )
    metrics, priorities = agent.learner.update(steps)
    agent.buffer.update(steps.idx, priorities)
    agent.q_targ.soft_update(agent.q, tau=0.05)
    return metrics


def step(agent, t):
    S, carry = agent.env.observation, agent.q.carry
    A, _ = agent.pi.act(S, agent.env.starts)
    outcome = agent.env.step(A)
    agent.buffer.add(S, A, outcome, extras=carry)
    return agent, (outcome, agent.when((t >= WARM_UP) & (t % STEPS_PER_UPDATE == 0), learn))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3_000, help=f"of {NUM_ENVS} environments")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-memory", action="store_true", help="forget the carry: that is DQN")
    args = parser.parse_args(argv)

    env = envs.make("MemoryChain-v0", NUM_ENVS, seed=args.seed)
    result = training.run(step, make(env, args.seed, not args.no_memory), args.steps)
    test_env = envs.make("MemoryChain-v0", 100)
    success = training.evaluate(result.agent.pi, test_env, 1_000, seed=args.seed + 1_000).mean()
    print(f"recalled the cue in {success:.1%} of 1,000 episodes")
    return success, result


if __name__ == "__main__":
    training.cache_compilations()
    main()
