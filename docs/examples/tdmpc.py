"""TD-MPC2 (Hansen et al. 2024), which plans each action in a learned latent space."""

import argparse
from functools import partial

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

import coaxlike
from coaxlike import envs, ops, training
from coaxlike.experience_replay import SequenceBuffer
from coaxlike.learners import Learner
from coaxlike.normalizers import PercentileNormalizer
from coaxlike.proba_dists import SquashedNormalDist

WARM_UP, BATCH_SIZE, HORIZON, LATENT, UNITS = 250, 64, 3, 32, 64
GAMMA, RHO, ENTROPY, TAU = 0.98, 0.5, 1e-4, 0.05
PROPOSALS, SEARCH = 4, {"num_samples": 28, "num_elites": 6, "num_iterations": 2, "max_std": 1.0}
ATOMS = np.linspace(-7, 7, 41)  # of the symlog of a reward or a value


def mlp(size, *inputs, w_init=None):
    X = jnp.concatenate(inputs, axis=-1)
    for _ in range(2):
        X = jax.nn.silu(hk.LayerNorm(-1, True, True)(hk.Linear(UNITS)(X)))
    return hk.Linear(size, w_init=w_init)(X)


def latent(*inputs):
    return ops.simnorm(hk.LayerNorm(-1, True, True)(mlp(LATENT, *inputs)))


def head(Z, A):
    return mlp(len(ATOMS), Z, A, w_init=jnp.zeros)


def decode(logits):
    return ops.symexp(ops.two_hot_mean(jax.nn.softmax(logits), ATOMS))


def actor(size, Z):
    mu, spread = jnp.split(mlp(2 * size, Z), 2, axis=-1)
    return {"mu": mu, "logvar": 12 * jnp.tanh(spread + 0.7) - 8}  # from -20 to 4


def critics(Z, A):
    return jnp.stack([head(Z, A), head(Z, A)])


def make(env, seed, num_steps, learning_rate=2e-3):
    def no_plan(batch_size):
        return jnp.zeros((batch_size, HORIZON, size))

    dist, [size] = SquashedNormalDist(env.action_space), env.action_space.shape
    Z, A = jnp.zeros((1, LATENT)), jnp.zeros((1, size))
    qs = coaxlike.Network(critics, Z, A, random_seed=seed)
    model = {
        "encoder": coaxlike.Network(latent, env.observation, random_seed=qs.rng),
        "dynamics": coaxlike.Network(latent, Z, A, random_seed=qs.rng),
        "reward": coaxlike.Network(head, Z, A, random_seed=qs.rng),
        "qs": qs,
    }
    prior = {"actor": coaxlike.Network(partial(actor, size), Z, random_seed=qs.rng)}
    targets, scale = qs.copy(), PercentileNormalizer()
    schedule = optax.cosine_decay_schedule(learning_rate, num_steps, alpha=0.05)
    adam = optax.chain(optax.clip_by_global_norm(20), optax.adam(schedule))
    return coaxlike.Agent(
        env=env,
        pi=coaxlike.Controller(plan, model | prior | {"dist": dist}, env, initial_carry=no_plan),
        qs=qs,
        targets=targets,
        scale=scale,
        model=Learner(model_loss, model, adam, fixed=prior | {"dist": dist, "targets": targets}),
        actor=Learner(actor_loss, prior, adam, fixed={"dist": dist, "qs": qs, "scale": scale}),
        buffer=SequenceBuffer(100_000, seed).allocate(env),
    )


def unroll(nets, Z, actions):
    """Return the latents in which the actions are taken, and those that they lead to."""
    _, Z_next = jax.lax.scan(lambda Z, A: (nets.dynamics(Z, A),) * 2, Z, actions)
    return jnp.concatenate([Z[None], Z_next[:-1]]), Z_next


def plan(nets, key, S, warm_start, greedy):
    def propose(Z, key):
        A = nets.dist.sample(nets.actor(Z), key)
        return nets.dynamics(Z, A), A

    def score(A):
        Z, Z_next = unroll(nets, jnp.tile(root, (A.shape[1], 1, 1)), A)
        V = decode(nets.qs(Z_next[-1], nets.dist.mode(nets.actor(Z_next[-1])))).mean(axis=0)
        R = decode(nets.reward(Z, A))  # at a lambda of 1, only the last step's value counts
        return ops.imagined_returns(R, jnp.broadcast_to(V, R.shape), 1, GAMMA, lambda_=1)[0]

    root, keys, box = nets.encoder(S), jax.random.split(key, HORIZON + 1), nets.dist.space
    _, A = jax.lax.scan(propose, jnp.tile(root, (PROPOSALS, 1, 1)), keys[1:])
    found = ops.mppi(
        keys[0], score, warm_start, box.low, box.high, proposals=A, greedy=greedy, **SEARCH
    )
    return found.A, found.warm_start, {}


def td_targets(nets, steps, Z_next):
    A_next = nets.dist.sample(nets.actor(Z_next), nets.actor.rng)
    Q_next = decode(nets.targets(Z_next, A_next)).min(axis=0)
    return ops.td_target(steps.R, GAMMA * ~steps.terminated, Q_next)


def model_loss(nets, steps):
    Z_true = jax.lax.stop_gradient(nets.encoder(steps.S_next))
    Z, Z_next = unroll(nets, nets.encoder(steps.S[0]), steps.A)
    G = ops.symlog(td_targets(nets, steps, Z_true))
    losses = {
        "consistency": 20 * jnp.square(Z_next - Z_true).mean(axis=-1),
        "reward": 0.1 * ops.two_hot_loss(ops.symlog(steps.R), nets.reward(Z, steps.A), ATOMS),
        "value": 0.1 * sum(ops.two_hot_loss(G, Q, ATOMS) for Q in nets.qs(Z, steps.A)) / 2,
    }
    W = ops.imagined_weights(~(steps.terminated | steps.truncated), RHO)
    return (W * sum(losses.values())).mean(), losses, (Z, W)


def actor_loss(nets, latents):
    Z, W = latents
    A = nets.dist.sample(dist_params := nets.actor(Z), nets.actor.rng)
    Q = decode(nets.qs(Z, A)).mean(axis=0)
    logP = nets.dist.log_proba(dist_params, A)
    return ops.soft_policy_loss(nets.scale.normalize(Q), logP, ENTROPY, W=W).mean(), {"Q": Q}, Q[0]


def learn(agent):
    metrics, latents = agent.model.update(agent.buffer.sample_sequences(BATCH_SIZE, HORIZON))
    actor_metrics, Q = agent.actor.update(latents)
    agent.scale.update(Q)
    agent.targets.soft_update(agent.qs, tau=TAU)
    return metrics | actor_metrics


def step(agent, t):
    S = agent.env.observation
    A, _ = agent.pi.act(S, agent.env.starts)
    outcome = agent.env.step(A)
    agent.buffer.add(S, A, outcome)
    return agent, (outcome, agent.when(t >= WARM_UP, learn))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Pendulum-v1")
    parser.add_argument("--jax", action="store_true", help="use the JAX version of the environment")
    parser.add_argument("--dmc", nargs=2, metavar=("DOMAIN", "TASK"), help="in place of --env")
    parser.add_argument("--steps", type=int, default=12_000, help="of all the environments")
    parser.add_argument("--num-envs", type=int, default=2, help="and so the steps for each update")
    parser.add_argument("--episodes", type=int, default=100, help="of the final evaluation")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    task = partial(coaxlike.utils.make_dmc, *args.dmc, action_repeat=2) if args.dmc else args.env
    source = envs.make if args.jax else partial(envs.from_gymnasium, compiled=True)
    num_steps = args.steps // args.num_envs
    agent = make(source(task, num_envs=args.num_envs, seed=args.seed), args.seed, num_steps)
    result = training.run(step, agent, num_steps)
    score = training.evaluate(agent.pi, task, args.episodes, seed=args.seed + 1_000).mean()
    print(f"mean return over {args.episodes} episodes: {score:.1f}")
    return score, result


if __name__ == "__main__":
    training.set_num_threads(1)  # for networks this small, more would only slow a step
    training.cache_compilations()
    main()
