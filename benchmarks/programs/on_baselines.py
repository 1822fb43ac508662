"""An algorithm on Stable-Baselines3 and its contrib (`--library sb3`) or on SBX (`sbx`)."""

from benchmarks.programs import baselines, protocol

SETTINGS = {
    "DQN": {
        "env": "CartPole-v1",
        "learning_rate": 1e-3,
        "batch_size": 64,
        "train_freq": 1,
        "target_update_interval": 1,
        "tau": 0.01,
        "exploration_initial_eps": 0.1,
        "exploration_final_eps": 0.1,
    },
    "PPO": {
        "env": "CartPole-v1",
        "envs": 16,
        "n_steps": 128,
        "n_epochs": 4,
        "batch_size": 512,
        "ent_coef": 0.01,
    },
    "SAC": {"env": "Pendulum-v1", "learning_rate": 1e-3, "batch_size": 256},
}
SETTINGS["RecurrentPPO"] = SETTINGS["PPO"] | {"ent_coef": 0}


def setup(library="sb3", algorithm="DQN", steps=200, capacity=50_000):
    replays = "PPO" not in algorithm
    policy = {"net_arch": [64, 64]} | ({"lstm_hidden_size": 64} if "Recurrent" in algorithm else {})
    replay = {"buffer_size": capacity, "learning_starts": capacity} if replays else {}
    model = baselines.build(
        library, algorithm, policy_kwargs=policy, **SETTINGS[algorithm], **replay
    )
    work = {"capacity": model.learn(capacity).replay_buffer.size()} if replays else {}

    def run():
        model.learn(steps, reset_num_timesteps=False, log_interval=None)
        baselines.updates(model)

    before = model.num_timesteps
    run()
    return protocol.training(
        run,
        model.num_timesteps - before,  # PPO rounds up to whole rollouts
        lambda: baselines.updates(model),
        parameters=baselines.parameters(model),
        batch_size=model.batch_size,
        envs=model.n_envs,
        **work,
    )


if __name__ == "__main__":
    protocol.main(setup)
