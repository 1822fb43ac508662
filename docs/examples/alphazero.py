"""AlphaZero (Silver et al. 2018), on a game of Pgx. It needs the pgx and search extras."""

import argparse

import haiku as hk
import jax.numpy as jnp
import optax

import coaxlike
from coaxlike import envs, ops, search, training
from coaxlike.experience_replay import SequenceBuffer
from coaxlike.learners import Learner

NUM_ENVS, SIMULATIONS, TEST_SIMULATIONS, OPENING = 128, 16, 32, 6
CAPACITY, WINDOWS, LENGTH, UPDATES = 50_000, 32, 8, 2
GAMMA, LAMBDA, UNITS = 0.98, 0.7, 256


def predict(nets, S):
    dist_params, V = nets.model(S)
    return dist_params["logits"], V


def make(env, seed, num_steps, learning_rate=3e-3):
    n = env.action_space.n

    def network(S):  # one network plays both sides: Pgx shows the board as the mover sees it
        board = hk.Flatten(-len(env.observation_space["observation"].shape))(S["observation"])
        X = hk.nets.MLP([UNITS, UNITS], activate_final=True)(board.astype(float))
        logits = jnp.where(S["action_mask"], hk.Linear(n)(X), -jnp.inf)
        return {"logits": logits}, jnp.tanh(hk.Linear(1)(X)[..., 0])

    model = coaxlike.Network(network, env.observation, random_seed=seed)
    pi = search.RulesSearch(
        predict, {"model": model}, env, num_simulations=SIMULATIONS, gamma=GAMMA
    )
    adam = optax.adamw(
        optax.linear_schedule(learning_rate, 0, num_steps * UPDATES), weight_decay=0.1
    )
    return coaxlike.Agent(
        env=env,
        pi=pi,
        prior=coaxlike.NetworkPolicy(model, env, output=0),
        learner=Learner(loss, {"model": model}, adam),
        buffer=SequenceBuffer(CAPACITY, seed).allocate(env, extras=jnp.zeros((NUM_ENVS, n))),
    )


def loss(nets, steps):
    (logits, V), (_, V_next) = predict(nets, steps.S), predict(nets, steps.S_next)
    turns = {"player": steps.S["player"], "next_player": steps.S_next["player"]}
    ends = steps.terminated, steps.truncated
    G = ops.zero_sum_returns(steps.R, V_next, *ends, GAMMA, LAMBDA, **turns)
    policy_loss, value_loss = ops.softmax_cross_entropy(logits, steps.extras), (G - V) ** 2
    return (policy_loss + value_loss).mean(), {"policy": policy_loss, "value": value_loss}


def learn(agent):
    return agent.learner.update(agent.buffer.sample_sequences(WINDOWS, LENGTH))


def step(agent, t):
    S = agent.env.observation
    A, found = agent.pi.act(S)
    outcome = agent.env.step(A)
    agent.buffer.add(S, A, outcome, extras=found.policy)
    return agent, (outcome, agent.when(t >= LENGTH, lambda agent: agent.repeat(learn, UPDATES)))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="tic_tac_toe", help="a zero-sum game of two players")
    parser.add_argument("--steps", type=int, default=300_000, help="the moves of self-play")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    game = envs.with_state(envs.from_pgx(args.env, NUM_ENVS, seed=args.seed))
    match, num_steps = envs.against(game, coaxlike.RandomPolicy(game)), args.steps // NUM_ENVS
    agent = make(envs.with_openings(game, OPENING), args.seed, num_steps)
    wins = training.Evaluation(lambda agent: training.evaluate(agent.prior, match, 512) > 0, 100)
    result = training.run(step, agent, num_steps, evaluation=wins)
    agent.pi.num_simulations = TEST_SIMULATIONS
    returns = training.evaluate(agent.pi, match, 256, seed=args.seed + 1_000)
    print(f"against random play, won {(returns > 0).sum()} and lost {(returns < 0).sum()} of 256")
    return (returns >= 0).mean(), result


if __name__ == "__main__":
    training.set_num_threads(1)  # for a network this small, more would only slow a step
    training.cache_compilations()
    main()
