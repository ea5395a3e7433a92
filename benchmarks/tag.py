"""On mpe2's simple_tag, compares trained and random pursuers against one frozen evader.

    python benchmarks/tag.py

The evader first learns with IDDPG against MADDPG pursuers, and is saved. New pursuers then train
against it. A catch is one pursuer touching the evader for one step.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from mpe2 import simple_tag_v4

import kerasrl
from kerasrl.multiagent import IDDPG, MADDPG

EVADER = "agent_0"
REWARD_PER_CATCH = 10  # which every pursuer gets
EVALUATION_SEED = 10_000

RATE = {"learning_rate": 1e-3}


def catches(pursuers, evader, episodes: int) -> np.ndarray:
    """For each episode. Both policies map {agent: observation} to {agent: action}."""

    def both(observations):
        escape = evader({EVADER: observations.pop(EVADER)})
        return pursuers(observations) | escape

    played = kerasrl.evaluate(both, simple_tag_v4.parallel_env, episodes, seed=EVALUATION_SEED)
    return played.info["adversary_0_return"] / REWARD_PER_CATCH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--evader-steps", type=int, default=30_000)
    parser.add_argument("--pursuer-steps", type=int, default=60_000)
    parser.add_argument("--episodes", type=int, default=200)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)

    def at_random(observations):
        return {agent: rng.integers(5) for agent in observations}

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "evader.keras"
        first = MADDPG(seed=options.seed, groups={"agent": IDDPG(**RATE)}, **RATE)
        first.fit(simple_tag_v4.parallel_env, options.evader_steps, verbose=0)
        first.save(path)
        team = MADDPG(seed=options.seed + 1, groups={"agent": path}, **RATE)
        team.fit(simple_tag_v4.parallel_env, options.pursuer_steps, verbose=0)

    print("| Pursuers | Catches per episode ± standard error | Episodes with a catch |")
    print("|---|---|---|")
    for name, pursuers in {"random": at_random, "MADDPG": team.act}.items():
        counts = catches(pursuers, first.act, options.episodes)
        error = counts.std(ddof=1) / np.sqrt(len(counts))
        print(f"| {name} | {counts.mean():.2f} ± {error:.2f} | {np.mean(counts > 0):.0%} |")


if __name__ == "__main__":
    main()
