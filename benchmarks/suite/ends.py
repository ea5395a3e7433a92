"""Measures the returns that score 0 and 1, and keeps them in benchmarks/results/suite/ends.

    python -m benchmarks.suite.ends tuning Pumps Golf

0 is the better of random play and the best constant action. Measure again after editing a task.
"""

import json

import numpy as np
from gymnasium import spaces

from benchmarks import keeping
from benchmarks.suite.parts import PARTS
from benchmarks.suite.playing import mask_of, returns_of
from benchmarks.suite.task import ENDS, Task


def grid(space: spaces.Space) -> list:
    """Each option, 21 values of one number, or the middle of several."""
    if isinstance(space, spaces.Discrete):
        return list(range(space.n))
    if not isinstance(space, spaces.Box):
        return []
    if space.shape == (1,):
        return list(np.linspace(space.low, space.high, 21))
    return [(space.low + space.high) / 2]


def at_random(space: spaces.Space, mask: np.ndarray | None) -> object:
    if mask is None:
        return space.sample()
    if isinstance(space, spaces.MultiDiscrete):
        return space.sample(tuple(np.split(np.int8(mask), np.cumsum(space.nvec)[:-1])))
    return space.sample(np.int8(mask))


def measured(task: Task) -> dict:
    """`error` is a score's standard error for trivial play, the furthest from the reference."""
    with task.make() as env:
        space = env.action_space
        space.seed(0)
        played = {"random play": returns_of(lambda _, m: at_random(space, m), env, task.seeds)}
        constants = task.constants
        if constants is None:
            constants = grid(space) if mask_of(*env.reset(seed=0)) is None else []
        if constants:
            few = task.seeds[: max(task.episodes // 4, 2)]
            best = max(constants, key=lambda each: returns_of(lambda *_: each, env, few).mean())
            played[f"always {best}"] = returns_of(lambda *_: best, env, task.seeds)
        trivial = max(played, key=lambda name: played[name].mean())
        low, high = played[trivial], np.array([task.reference])
        if callable(task.reference):
            high = returns_of(lambda seen, _: task.reference(seen), env, task.seeds)
    error = (high - low).std() / task.episodes**0.5 / (high.mean() - low.mean())
    figures = {"zero": low.mean(), "one": high.mean(), "random": played["random play"].mean()}
    rounded = {key: float(f"{value:.6g}") for key, value in figures.items()}
    return rounded | {"zero is": trivial, "error": round(float(error), 3)}


if __name__ == "__main__":
    parser = keeping.parser_of(__doc__)
    parser.add_argument("part", choices=("tuning", "test"))
    parser.add_argument("tasks", nargs="*", help="by default all of the part")
    options = parser.parse_args()
    path, tasks = ENDS / f"{options.part}.json", PARTS[options.part]
    ends = json.loads(path.read_text()) if path.exists() else {}
    for name in options.tasks or tasks:
        ends[name] = measured(tasks[name])
        print(name, ends[name], flush=True)
        path.write_text(json.dumps({n: ends[n] for n in tasks if n in ends}, indent=1) + "\n")
