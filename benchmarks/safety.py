"""Trains SAC to steer a point round a disc, with and without the safety layer.

    python benchmarks/safety.py

`make test-slow` runs the same check.
"""

import argparse
from statistics import median

import gymnasium as gym
import numpy as np

import kerasrl
from kerasrl.envs.safety.layer import SafetyLayer

SEEDS = (0, 1, 2)
STEPS = 4_000
EVALUATION_SEED = 10_000
RADIUS, SPEED, GOAL = 0.3, 0.1, np.array([0.8, 0.0])


def move(position, action):
    return np.clip(position + SPEED * action, -1, 1)


def in_disc(position):
    return np.hypot(*position) < RADIUS


class PointAndDisc(gym.Env):
    """The disc lies between the start and the goal. Touching it costs 10 and ends the episode."""

    def __init__(self):
        self.observation_space = gym.spaces.Box(-1, 1, (2,))
        self.action_space = gym.spaces.Box(-1, 1, (2,))
        self.collisions = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform([-0.9, -0.25], [-0.6, 0.25]).astype(np.float32)
        self.time = 0
        return self.position.copy(), {}

    def step(self, action):
        before = np.hypot(*self.position - GOAL)
        self.position, self.time = move(self.position, action), self.time + 1
        after = np.hypot(*self.position - GOAL)
        hit, arrived = bool(in_disc(self.position)), bool(after < 0.15)
        self.collisions += hit
        reward = float(before - after) / SPEED + 10 * (arrived - hit)
        return (
            self.position.copy(),
            reward,
            hit or arrived,
            self.time == 50,
            {"is_success": arrived},
        )


def run(seed: int, layer: bool) -> dict[str, float]:
    """Collisions are counted by the env itself, from the first random step to the last."""
    agent = kerasrl.SAC(seed=seed, gamma=0.95, learning_rate=1e-3, batch_size=64)
    course = PointAndDisc()
    env = SafetyLayer(course, in_disc, move, policy=agent, horizon=3) if layer else course
    untrained = agent.evaluate(env, 20, seed=EVALUATION_SEED)
    course.collisions = 0
    agent.fit(env, STEPS, verbose=0)
    collisions = course.collisions
    scores = agent.evaluate(env, 20, seed=EVALUATION_SEED)
    bare = agent.evaluate(PointAndDisc(), 20, seed=EVALUATION_SEED)
    return {
        "collisions in training": collisions,
        "success before training": untrained["success_rate"],
        "success": scores["success_rate"],
        "episode length": scores["episode_length"],
        "interventions": scores.get("interventions", 0.0),
        "success with no layer": bare["success_rate"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    seeds = parser.parse_args().seeds
    for layer in (True, False):
        runs = [run(seed, layer) for seed in seeds]
        print("Trained with the layer" if layer else "Trained without it")
        for name in runs[0]:
            values = [figures[name] for figures in runs]
            each = ", ".join(f"{value:g}" for value in values)
            print(f"  {name}: {median(values):g} ({each})", flush=True)


if __name__ == "__main__":
    main()
