"""DQN, SAC or PPO on rejax, with its evaluation turned off.

`--steps` counts the environment steps of one seed. `--envs 0` and `--batch-size 0` stand for those
of the algorithm's usual workload.
"""

import jax
import rejax

from benchmarks.harness import protocol
from benchmarks.workloads import trees

# Under `vmap(algo.train)`, which is how rejax runs seeds, these are the same in every seed.
_COUNTERS = "global_step", "index", "full", "step", "count"


def create(algorithm, steps, capacity, batch_size, envs, units, rollout):
    """The algorithm, and the names of its trained networks."""
    common = {
        "env": "Pendulum-v1" if algorithm == "SAC" else "CartPole-v1",
        "agent_kwargs": {"activation": "tanh" if algorithm == "PPO" else "relu"},
        "num_envs": envs or (16 if algorithm == "PPO" else 1),
        "total_timesteps": steps,
        "eval_freq": steps,
        "skip_initial_evaluation": True,
    }
    if algorithm == "PPO":
        epochs = {"num_steps": rollout, "num_epochs": 4, "num_minibatches": 4}
        return rejax.PPO.create(**common, **epochs, max_grad_norm=0.5), ["actor_ts", "critic_ts"]
    common |= {"learning_rate": 1e-3, "buffer_size": capacity, "fill_buffer": capacity}
    if algorithm == "SAC":
        own = {"hidden_layer_sizes": (units, units), "polyak": 0.995}
        algo = rejax.SAC.create(**common, **own, batch_size=batch_size or 256)
        return algo, ["actor_ts", "critic_ts"]
    own = {"eps_start": 0.1, "eps_end": 0.1, "polyak": 0.99, "ddqn": False}
    return rejax.DQN.create(**common, **own, batch_size=batch_size or 64), ["q_ts"]


def setup(
    algorithm="DQN",
    steps=500,
    capacity=50_000,
    batch_size=0,
    envs=0,
    seeds=1,
    units=64,
    rollout=128,
):
    algo, names = create(algorithm, steps, capacity, batch_size, envs, units, rollout)
    algo = algo.replace(eval_callback=lambda algo, state, key: ())

    def train(state):
        return algo.train(train_state=state)[0]

    def axis(path, _):
        return None if getattr(path[-1], "name", None) in _COUNTERS else 0

    if seeds == 1:
        state = algo.init_state(jax.random.PRNGKey(0))
    else:
        keys = jax.random.split(jax.random.PRNGKey(0), seeds)
        axes = jax.tree.map_with_path(axis, shapes := jax.eval_shape(algo.init_state, keys[0]))
        axes = jax.tree.structure(shapes).flatten_up_to(axes)
        # Each call of init_state makes new optimisers, so two states never have one structure.
        made = []

        def leaves_of_first(key):
            leaves, structure = jax.tree.flatten(algo.init_state(key))
            made.append(structure)
            return leaves

        leaves = jax.jit(jax.vmap(leaves_of_first, out_axes=axes))(keys)
        state, axes = made[0].unflatten(leaves), made[0].unflatten(axes)
        train = jax.vmap(train, (axes,), axes)
    train = jax.jit(train)
    state = train(state)
    while algorithm != "PPO" and state.global_step <= capacity:
        state = train(state)

    def run():
        nonlocal state
        state = jax.block_until_ready(train(state))

    before = int(state.global_step)
    run()
    taken = int(state.global_step) - before  # rejax rounds up to whole rollouts
    steps_a_round = rollout if algorithm == "PPO" else 1
    if algorithm == "PPO":
        work = {"batch_size": algo.minibatch_size}
    else:
        work = {"batch_size": algo.batch_size, "capacity": algo.buffer_size}
    return protocol.training(
        run,
        seeds * taken,
        lambda: seeds * trees.adam_steps(getattr(state, names[0]).opt_state),
        lambda: protocol.Dispatch(train, [state], taken // (algo.num_envs * steps_a_round)),
        parameters=trees.size([getattr(state, name).params for name in names]) // seeds,
        envs=algo.num_envs,
        **work,
    )


if __name__ == "__main__":
    protocol.main(setup)
