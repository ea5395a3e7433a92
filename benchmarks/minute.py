"""`auto` with a time budget: its choice of family, its punctuality, and its use of two cores.

    taskset -c 0 python -m benchmarks.minute CartPole Golf    # tasks of the suite's quick part
    taskset -c 0 python -m benchmarks.minute slow-env
    taskset -c 0,1 python -m benchmarks.minute slow-env

A task is trained for a minute by `auto`, and for another by the family that `auto` did not choose.
Results are kept in benchmarks/results/minute, and a run that is there is not made again.
"""

import time
import warnings
from statistics import mean

import gymnasium as gym
from joblib import cpu_count

import kerasrl
from benchmarks import keeping
from benchmarks.suite.task import FIRST_EPISODE, Task
from benchmarks.suite.tuning import QUICK

SLOW_STEP, SLOW_MINUTES = 0.005, 0.5
Found = dict[str, float]


def trained(env: object, seed: int, **how: object) -> tuple[kerasrl.Agent, float]:
    """With the seconds that `auto` and `fit` took together."""
    began = time.perf_counter()
    agent = kerasrl.auto(env, seed=seed, **how)
    agent.fit(env, verbose=0)
    return agent, time.perf_counter() - began


def both_families(task: Task, seed: int) -> Found:
    def score(agent: kerasrl.Agent) -> float:
        return task.score(kerasrl.evaluate(agent, task.env, task.episodes, seed=FIRST_EPISODE).mean)

    chosen, seconds = trained(task.env, seed, minutes=1)
    is_ppo = isinstance(chosen, kerasrl.PPO)
    replaying = kerasrl.SAC if chosen.task.actions.continuous_size else kerasrl.DQN
    other, _ = trained(task.env, seed, minutes=1, algorithm=replaying if is_ppo else kerasrl.PPO)
    return {"auto": score(chosen), "other": score(other), "chose PPO": is_ppo, "seconds": seconds}


class Computing(gym.Wrapper):
    def step(self, action):
        end = time.thread_time() + SLOW_STEP
        while time.thread_time() < end:
            pass
        return self.env.step(action)


def slow_env(seed: int) -> Found:
    agent, seconds = trained(lambda: Computing(gym.make("Pendulum-v1")), seed, minutes=SLOW_MINUTES)
    return {"steps": agent.progress.steps, "seconds": seconds}


def summary() -> str:
    runs = [run for name in QUICK for run in keeping.recorded("minute", name).values()]
    late = [run["seconds"] - 60 for run in runs]
    better = mean(max(run["auto"], run["other"]) for run in runs)
    return (
        f"{len(runs)} runs: auto {mean(run['auto'] for run in runs):.2f}, and the better family "
        f"{better:.2f}. They ended {min(late):+.1f} to {max(late):+.1f} s from the minute."
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", kerasrl.TrainingWarning)
    parser = keeping.parser_of(__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join([*QUICK, "slow-env"]))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    for name in options.cases or QUICK:
        case = (slow_env,) if name == "slow-env" else (both_families, QUICK[name])
        name += "" if name in QUICK else f"-on-{cpu_count()}"
        runs = [keeping.run("minute", name, case, seed, (0, 1, 2)) for seed in options.seeds]
        print(keeping.row(name, runs), flush=True)
    if not options.cases:
        print(summary())
