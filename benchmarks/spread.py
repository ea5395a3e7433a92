"""Teams on mpe2's simple_spread_v4, beside standing still, random play and independent learners.

python -m benchmarks.spread                 # every case, on seeds 0 to 2
python -m benchmarks.spread COMA --seeds 10 # other seeds are for tuning, and are not kept
"""

from functools import partial

import numpy as np
from mpe2 import simple_spread_v4

import kerasrl
from benchmarks import keeping
from kerasrl import multiagent as teams
from kerasrl.multiagent.scripted import head_for_landmark

STEPS, COPIES, EPISODES, EVALUATION_SEED = 400_000, 8, 200, 10_000
ENV = simple_spread_v4.raw_env  # `parallel_env` adds only wrappers that check the calls


def trained(make, seed):
    team = make(seed=seed)
    team.fit(ENV, STEPS, num_envs=COPIES, verbose=0)
    return {"return": team.evaluate(ENV, EPISODES, seed=EVALUATION_SEED)["return"]}


def scripted(choose, seed):
    """`choose(rng, agent's number, observation)` gives an action."""
    env, rng, total = simple_spread_v4.parallel_env(), np.random.default_rng(seed), 0.0
    for episode in range(EPISODES):
        seen, _ = env.reset(seed=EVALUATION_SEED + episode)
        while env.agents:
            actions = {name: choose(rng, i, seen[name]) for i, name in enumerate(env.agents)}
            seen, rewards, *_ = env.step(actions)
            total += np.mean(list(rewards.values()))
    return {"return": total / EPISODES}


CASES = {
    "still": (scripted, lambda rng, number, seen: 0),
    "random": (scripted, lambda rng, number, seen: rng.integers(5)),
    "a-landmark-each": (scripted, lambda rng, number, seen: head_for_landmark(number)(seen)),
    **{n: (trained, getattr(teams, n)) for n in ("IDDPG", "MADDPG", "MATD3", "IPPO", "MAPPO")},
    "COMA": (trained, teams.COMA),
    "auto": (trained, partial(kerasrl.auto, ENV, STEPS, num_envs=COPIES)),
}

if __name__ == "__main__":
    keeping.main("spread", CASES, __doc__)
