"""Decisions from work: `auto` against a tuned rule, a cost limit, and `tune`.

    python -m benchmarks.work                        # every case on seeds 0 to 2
    python -m benchmarks.work Ordering --seeds 10    # other seeds are for tuning, and are not kept

Results are kept in benchmarks/results/work, and a run that is there is not made again.
"""

import functools
import warnings

import kerasrl
from benchmarks import keeping
from benchmarks.work_envs import RULED, Dispatching, Ordering, Overtime
from kerasrl.base import intervals

MINUTES, EPISODES, FIRST_EPISODE = 1, 200, 10_000
Found = dict[str, float]


def against_the_rule(policy: object, kind: type, env: object = None) -> Found:
    """On shared episodes. `share` is 0 for the trivial policy, and 1 for the rule."""
    ours, rule, trivial = (
        kerasrl.evaluate(each, env or kind, EPISODES, seed=FIRST_EPISODE).returns
        for each in (policy, kind.rule, kind.trivial)
    )
    lead, low, high = intervals.mean(ours - rule)
    share = 1 + lead / (rule - trivial).mean()
    return {"share": share, "return": ours.mean(), "rule": rule.mean(), "low": low, "high": high}


def trained(kind: type, with_baseline: bool, seed: int) -> Found:
    baseline = kind.rule if with_baseline else None
    agent = kerasrl.auto(kind, minutes=MINUTES, seed=seed, baseline=baseline)
    agent.fit(kind, verbose=0)
    return against_the_rule(agent, kind) | {"steps": agent.progress.steps}


def more_items(seed: int) -> Found:
    """It trains on queues that begin with 8 to 16 jobs, and plays on those with 32."""
    few, many = (functools.partial(Dispatching, jobs) for jobs in ((8, 16), (32, 32)))
    agent = kerasrl.auto(few, minutes=MINUTES, seed=seed, ordered_items=False)
    agent.fit(few, verbose=0)
    return against_the_rule(agent, Dispatching, many)


def warm_started(seed: int) -> Found:
    clone = kerasrl.BC(seed=seed)
    clone.fit(kerasrl.collect(Ordering.rule, Ordering, seed=seed), steps_per_epoch=3000, verbose=0)
    heir = kerasrl.PPO(seed=seed).warm_start(clone)
    heir.fit(Ordering, 200_000, num_envs=8, verbose=0)
    return against_the_rule(heir, Ordering) | {"clone": against_the_rule(clone, Ordering)["return"]}


def limited(seed: int) -> Found:
    agent = kerasrl.auto(Overtime, 200_000, seed=seed, cost_limit=Overtime.LIMIT)
    agent.fit(Overtime, verbose=0)
    found = agent.evaluate(Overtime, 4000, num_envs=200)
    cost, earned = found["episode_cost"] / Overtime.LIMIT, found["return"] / Overtime.OPTIMUM
    return {"share of the limit": cost, "share of the optimum": earned}


def tuned(env: str, steps: int, settings: dict, seed: int) -> Found:
    how = {"trials": 8, "algorithm": kerasrl.PPO, "processes": 0, "verbose": 0}
    result = kerasrl.tune(env, steps, seed=10 * seed, **how, **settings)
    found = dict(zip(("gain", "low", "high"), result.gain, strict=True))
    return found | {"return": kerasrl.evaluate(result.agent, env, 20, seed=FIRST_EPISODE).mean}


CASES = {
    **{name: (trained, kind, False) for name, kind in RULED.items()},
    **{f"{name}+baseline": (trained, kind, True) for name, kind in RULED.items()},
    "more-items": (more_items,),
    "warm-start": (warm_started,),
    "cost-limit": (limited,),
    "tune-poor-start": (tuned, "CartPole-v1", 15_000, {"learning_rate": 1e-6, "gamma": 0.5}),
    "tune-good-start": (tuned, "CartPole-v1", 15_000, {}),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", kerasrl.TrainingWarning)
    keeping.main("work", CASES, __doc__)
