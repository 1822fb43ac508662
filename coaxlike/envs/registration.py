"""Makes the package's environments known to ``gymnasium.make``."""

import gymnasium


def register_environments() -> None:
    """Register ConnectFour-v0 and FrozenLakeNonSlippery-v0, each unless its name is taken."""
    if "ConnectFour-v0" not in gymnasium.registry:
        gymnasium.register("ConnectFour-v0", entry_point="coaxlike.envs:ConnectFourEnv")
    if "FrozenLakeNonSlippery-v0" not in gymnasium.registry:
        gymnasium.register(
            "FrozenLakeNonSlippery-v0",
            entry_point="gymnasium.envs.toy_text:FrozenLakeEnv",
            kwargs={"map_name": "4x4", "is_slippery": False},
            max_episode_steps=20,
            reward_threshold=0.99,
        )
