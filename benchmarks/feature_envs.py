"""Envs that cost next to nothing, in a form and size of choice. The peers import them too."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Form(gym.Env):
    """Shows ready-made observations, in episodes of 50 steps."""

    def __init__(self, form: str = "flat", size: int = 8) -> None:
        item, rng = spaces.Box(-1, 1, (4,)), np.random.default_rng(0)
        self.action_space = spaces.Discrete(size if form in ("masks", "items") else 4)
        self.observation_space = space = {
            "flat": lambda: spaces.Box(-1, 1, (size,)),
            "masks": lambda: item,
            "images": lambda: spaces.Box(0, 255, (size, size, 3), np.uint8),
            "items": lambda: spaces.Box(-1, 1, (size, 4)),
            "sets": lambda: spaces.Sequence(item, stack=True),
            "graphs": lambda: spaces.Graph(item, spaces.Discrete(1)),
        }[form]()
        space.seed(0)
        how = {"sets": {"mask": (size, None)}, "graphs": {"num_nodes": size, "num_edges": 3 * size}}
        self.seen = [space.sample(**how.get(form, {})) for _ in range(51)]
        self.info = {"action_mask": np.arange(size) % 3 < 2} if form == "masks" else {}
        self.rewards = rng.normal(size=self.action_space.n).tolist()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.time = 0
        return self.seen[0], dict(self.info)

    def step(self, action: int) -> tuple:
        self.time += 1
        return self.seen[self.time], self.rewards[action], self.time == 50, False, dict(self.info)


class WithMaskMethod(Form):
    def action_masks(self) -> np.ndarray:
        return self.info["action_mask"]


def logged_steps(rows: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    seen, actions = (rng.uniform(-1, 1, (rows, width)).astype(np.float32) for width in (16, 4))
    ends = np.arange(rows) % 100 == 99
    return {"observations": seen, "actions": actions, "rewards": seen[:, 0], "terminations": ends}
