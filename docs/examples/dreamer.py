"""DreamerV3 (Hafner et al. 2023), whose actor and critic learn only from imagined steps."""

import argparse
from functools import partial

import gymnasium
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

import coaxlike
from coaxlike import envs, ops, training
from coaxlike.experience_replay import SequenceBuffer
from coaxlike.learners import Learner
from coaxlike.normalizers import ObservationNormalizer, PercentileNormalizer
from coaxlike.proba_dists import CategoricalDist, SquashedNormalDist

WARM_UP, STEPS_PER_UPDATE, BATCH_SIZE, LENGTH = 1_000, 10, 16, 16
UNITS, LATENTS, CLASSES = 64, 8, 8
MODEL_RATE, RECONSTRUCTION, CONTINUATION = 3e-3, 30.0, 10.0
BEHAVIOUR_RATE, HORIZON, GAMMA, LAMBDA, ENTROPY = 2e-3, 15, 0.99, 0.95, 1e-3
ATOMS = np.sinh(np.linspace(-7, 7, 41))  # of a reward or a value, from -548 to 548


def layer(*inputs):
    X = hk.Linear(UNITS)(jnp.concatenate(inputs, axis=-1))
    return jax.nn.silu(hk.RMSNorm(-1)(X))


def core(H, Z, A):
    """Give the next recurrent state `H`, from this one, the drawn latent `Z` and the action."""
    return hk.GRU(UNITS)(layer(Z, A), H)[0]


def latent(*inputs):
    logits = hk.Linear(LATENTS * CLASSES)(layer(*inputs))
    return ops.unimix(logits.reshape(*logits.shape[:-1], LATENTS, CLASSES))


def encoder(H, S):
    return latent(H, layer(S))


def head(size, *inputs):
    return hk.Linear(size, w_init=jnp.zeros)(layer(layer(*inputs)))


def effects(H_next):
    logits = head(len(ATOMS) + 1, H_next)
    return logits[..., 1:], logits[..., 0]  # of the reward, and of going on


def decode(logits):
    return ops.two_hot_mean(jax.nn.softmax(logits), ATOMS)


def make(env, seed, num_steps):
    is_discrete = isinstance(env.action_space, gymnasium.spaces.Discrete)
    dist = (CategoricalDist if is_discrete else SquashedNormalDist)(env.action_space)

    def policy(H, Z):
        if is_discrete:
            return {"logits": ops.unimix(head(A.shape[1], H, Z))}
        mu, spread = jnp.split(head(2 * A.shape[1], H, Z), 2, axis=-1)
        return {"mu": mu, "logvar": 2 * jnp.log(0.1 + 0.9 * jax.nn.sigmoid(spread + 2))}

    def adam(rate):
        schedule = optax.cosine_decay_schedule(rate, num_steps / STEPS_PER_UPDATE, alpha=0.1)
        return optax.chain(optax.clip_by_global_norm(100), optax.adam(schedule))

    S, A = env.observation[:1], dist.mean(dist.default_priors)
    H, Z = jnp.zeros((1, UNITS)), jnp.zeros((1, LATENTS * CLASSES))
    actor = coaxlike.Network(policy, H, Z, random_seed=seed)
    critic = coaxlike.Network(partial(head, len(ATOMS)), H, Z, random_seed=actor.rng)
    model = {
        "core": coaxlike.Network(core, H, Z, A, random_seed=actor.rng),
        "encoder": coaxlike.Network(encoder, H, S, random_seed=actor.rng),
        "prior": coaxlike.Network(latent, H, random_seed=actor.rng),
        "decoder": coaxlike.Network(partial(head, S.shape[1]), H, Z, random_seed=actor.rng),
        "effects": coaxlike.Network(effects, H, random_seed=actor.rng),
    }
    normalizer, scale = ObservationNormalizer(env), PercentileNormalizer()
    acting = model | {"actor": actor, "dist": dist}
    fixed = model | {"dist": dist, "scale": scale}
    return coaxlike.Agent(
        env=env,
        normalizer=normalizer,
        pi=coaxlike.Controller(act, acting, normalizer, initial_carry=no_memory),
        scale=scale,
        model=Learner(model_loss, model, adam(MODEL_RATE), fixed={"dist": dist}),
        behaviour=Learner(
            behaviour_loss, {"actor": actor, "critic": critic}, adam(BEHAVIOUR_RATE), fixed=fixed
        ),
        buffer=SequenceBuffer(100_000, seed).allocate(env, extras=no_memory(env.num_envs)),
    )


def no_memory(batch_size):
    return jnp.zeros((batch_size, UNITS))


def draw_latent(key, logits):
    return ops.straight_through_sample(key, logits).reshape(len(logits), -1)


def advance(nets, key, H, Z, greedy=False):
    """Choose an action in a latent state, and return it with the next recurrent state."""
    dist, params, keys = nets.dist, jax.lax.stop_gradient(nets.actor(H, Z)), jax.random.split(key)
    X = dist.mode(params) if greedy else dist.sample(params, keys[0])
    A = dist.postprocess_variate(keys[1], X, batch_mode=True)
    return A, nets.core(H, Z, dist.preprocess_variate(None, A))


def act(nets, key, S, H, greedy):
    """The carry has absorbed the last action, so nothing of an episode survives its restart."""
    keys = jax.random.split(key)
    return *advance(nets, keys[0], H, draw_latent(keys[1], nets.encoder(H, S)), greedy), {}


def observe(nets, key, steps):
    """Follow replayed steps as `act` does, and return their states and the next `H`s."""

    def cell(inputs, H):
        S, A, keys = inputs
        Z = draw_latent(keys[0], posterior := nets.encoder(H, S))
        H_next = nets.core(H, Z, nets.dist.preprocess_variate(None, A))
        return (H, Z, posterior), H_next

    inputs, initial = (steps.S, steps.A, jax.random.split(key, steps.R.shape)), no_memory(1)
    return ops.unroll(cell, inputs, steps.starts, steps.extras, initial)


def model_loss(nets, steps):
    (H, Z, posterior), H_next = observe(nets, nets.core.rng, steps)
    reward, goes_on = nets.effects(H_next)
    surprise = optax.sigmoid_binary_cross_entropy(goes_on, ~steps.terminated)
    losses = {
        "observation": RECONSTRUCTION * jnp.square(nets.decoder(H, Z) - steps.S).sum(axis=-1),
        "reward": ops.two_hot_loss(steps.R, reward, ATOMS),
        "continuation": CONTINUATION * surprise,
        "kl": 1.1 * ops.balanced_kl(posterior, nets.prior(H), balance=1 / 1.1),
    }
    roots = [X[2::2].reshape(-1, X.shape[-1]) for X in (H, Z)]  # once the carry is fresh
    return sum(losses.values()).mean(), losses, roots


def behaviour_loss(nets, roots):
    def imagine(state, keys):
        A, H_next = advance(nets, keys[0], *state)
        return (H_next, draw_latent(keys[1], nets.prior(H_next))), (*state, A)

    keys = jax.random.split(nets.actor.rng, (HORIZON + 1, 2))
    _, (H, Z, A) = jax.lax.scan(imagine, tuple(roots), keys)
    reward, goes_on = nets.effects(H[1:])
    V, continues = decode(value := nets.critic(H, Z)), jax.nn.sigmoid(goes_on)
    G = ops.imagined_returns(decode(reward), V[1:], continues, GAMMA, LAMBDA)
    H, Z, A, value = H[:-1], Z[:-1], A[:-1], value[:-1]
    params, A = nets.actor(H, Z), jax.vmap(partial(nets.dist.preprocess_variate, None))(A)
    Adv, entropy = nets.scale.normalize(G - V[:-1]), nets.dist.entropy(params)
    losses = {
        "actor": ops.policy_gradient_loss(nets.dist.log_proba(params, A), Adv) - ENTROPY * entropy,
        "critic": ops.two_hot_loss(G, value, ATOMS),
    }
    W = ops.imagined_weights(continues, GAMMA)
    return (W * sum(losses.values())).mean(), {"return": G[0], "entropy": entropy}, G


def learn(agent):
    steps = agent.buffer.sample_sequences(BATCH_SIZE, LENGTH, extras="first")
    metrics, roots = agent.model.update(agent.normalizer.normalize(steps))
    behaviour_metrics, G = agent.behaviour.update(roots)
    agent.scale.update(G)
    return metrics | behaviour_metrics


def step(agent, t):
    S, H = agent.env.observation, agent.pi.carry
    A, _ = agent.pi.act(agent.normalizer(S), agent.env.starts)
    outcome = agent.env.step(A)
    agent.buffer.add(S, A, outcome, extras=H)
    return agent, (outcome, agent.when((t >= WARM_UP) & (t % STEPS_PER_UPDATE == 0), learn))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--jax", action="store_true", help="use the JAX version of the environment")
    parser.add_argument("--dmc", nargs=2, metavar=("DOMAIN", "TASK"), help="in place of --env")
    parser.add_argument("--steps", type=int, default=30_000)
    parser.add_argument("--episodes", type=int, default=100, help="of the final evaluation")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    task = partial(coaxlike.utils.make_dmc, *args.dmc, action_repeat=2) if args.dmc else args.env
    source = envs.make if args.jax else partial(envs.from_gymnasium, compiled=True)
    agent = make(source(task, num_envs=1, seed=args.seed), args.seed, args.steps)
    result = training.run(step, agent, args.steps)
    score = training.evaluate(agent.pi, task, args.episodes, seed=args.seed + 1_000).mean()
    print(f"mean return over {args.episodes} episodes: {score:.1f}")
    return score, result


if __name__ == "__main__":
    training.set_num_threads(1)  # for networks this small, more would only slow a step
    training.cache_compilations()
    main()
