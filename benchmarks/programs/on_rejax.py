"""DQN or PPO on rejax, with its evaluation turned off."""

import jax
import rejax

from benchmarks.programs import protocol, trees


def setup(algorithm="DQN", steps=500, capacity=50_000):
    common = {
        "env": "CartPole-v1",
        "total_timesteps": steps,
        "eval_freq": steps,
        "skip_initial_evaluation": True,
    }
    if algorithm == "DQN":
        algo = rejax.DQN.create(
            **common,
            agent_kwargs={"activation": "relu"},
            learning_rate=1e-3,
            buffer_size=capacity,
            fill_buffer=capacity,
            batch_size=64,
            eps_start=0.1,
            eps_end=0.1,
            polyak=0.99,
            ddqn=False,
        )
        names, work = ["q_ts"], {"batch_size": algo.batch_size, "capacity": algo.buffer_size}
    else:
        algo = rejax.PPO.create(
            **common,
            agent_kwargs={"activation": "tanh"},
            num_envs=16,
            num_steps=128,
            num_epochs=4,
            num_minibatches=4,
            max_grad_norm=0.5,
        )
        names, work = ["actor_ts", "critic_ts"], {"batch_size": algo.minibatch_size}
    algo = algo.replace(eval_callback=lambda algo, state, key: ())
    train = jax.jit(lambda state: algo.train(train_state=state)[0])
    state = train(algo.init_state(jax.random.PRNGKey(0)))
    while algorithm == "DQN" and state.global_step <= capacity:
        state = train(state)

    def run():
        nonlocal state
        state = jax.block_until_ready(train(state))

    before = int(state.global_step)
    run()
    return protocol.training(
        run,
        int(state.global_step) - before,  # rejax rounds up to whole rollouts
        lambda: trees.adam_steps(getattr(state, names[0]).opt_state),
        parameters=trees.size([getattr(state, name).params for name in names]),
        envs=algo.num_envs,
        **work,
    )


if __name__ == "__main__":
    protocol.main(setup)
