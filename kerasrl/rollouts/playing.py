"""Plays whole episodes, without changing anything in the policy, and reduces them to figures."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from kerasrl.base.progress import Progress
from kerasrl.base.settings import whole_number
from kerasrl.base.types import Mode
from kerasrl.envs.adapters.copies import Act, Copies
from kerasrl.envs.adapters.metric_names import MetricNames, Reported
from kerasrl.policies.policy import Policy, scalars
from kerasrl.rollouts.collector import Collector, joined
from kerasrl.rollouts.endings import RELAUNCHES, Figures
from kerasrl.rollouts.means import warn_of_unseen
from kerasrl.rollouts.step_checks import PolicyDiverged
from kerasrl.spaces.columns import Arrays

STEP_CAP = 30_000  # for an env whose episodes do not end
_PATIENCE = 600_000  # steps that an episode is given to end, before its env is taken for one
_ATTEMPTS = 3  # at an episode that crashes
CUT_RATE = "cut_rate"


@dataclasses.dataclass(frozen=True)
class Trial:
    """Which episodes to play. Episode i starts from `seed + i`, by default one of the policy's."""

    episodes: int
    seed: int | None = None
    mode: Mode = "best"
    step_cap: int | None = None  # by default, the env ends its episodes
    info_keys: Sequence[str] = ()
    warns_of_cap: bool = True
    most_at_once: int | None = None  # by default, every env copy plays

    @classmethod
    def checked(
        cls,
        episodes: int,
        seed: int | None,
        deterministic: bool = True,
        max_episode_steps: int | None = None,
        info_keys: Sequence[str] = (),
    ) -> Self:
        """From a user's arguments."""
        cap = max_episode_steps
        return cls(
            whole_number(episodes, "episodes"),
            None if seed is None else whole_number(seed, "seed", low=0),
            "best" if deterministic else "explore",
            None if cap is None else whole_number(cap, "max_episode_steps"),
            tuple(map(Reported, _listed(info_keys))),
        )

    def first_seed(self, progress: Progress) -> int:
        if self.seed is not None:
            return self.seed
        return int(self.scratch(progress).rng("evaluation seed").integers(2**30))

    def scratch(self, progress: Progress) -> Progress:
        """Counters of its own, whose random streams do not move with training."""
        seed = progress.seed if self.seed is None else self.seed
        return dataclasses.replace(progress, steps=0, seed=seed)


class Played(NamedTuple):
    """One episode."""

    figures: Figures
    rows: Arrays  # empty unless they were kept, and in a game that ended before its first turn
    is_cut: bool = False  # by us, and not by the env
    stands_in: bool = False  # for one in which the simulator crashes every time


def play(
    policy: Policy,
    envs: Copies,
    trial: Trial,
    *,
    on_step: Callable[[], None] = lambda: None,
    keep_rows: bool = False,
    count: Callable[[int], None] = lambda steps: None,
) -> list[Played]:
    """The trial's episodes, in order. `on_step` is called before each step, and `count` after it,
    with the transitions of all copies.

    Each round takes the first episode of every copy. Taking whichever end first would favour
    short episodes.
    """
    scratch, seed = trial.scratch(policy.progress), trial.first_seed(policy.progress)
    rng = scratch.rng("evaluation")
    collector = Collector(policy, envs, scratch, rng, trial.info_keys, in_fit=False)
    collector.use(trial.mode)
    play_round = functools.partial(_round, collector, trial.step_cap, on_step, count, keep_rows)
    played, spare = (
        list[Played](),
        iter(range(seed + trial.episodes, seed + 2 * trial.episodes + 9)),
    )
    while left := trial.episodes - len(played):
        for each in play_round(
            seed + len(played), min(left, envs.count, trial.most_at_once or left)
        ):
            played.append(_whole(each, seed + len(played), spare, play_round))
    if replaced := [seed + i for i, each in enumerate(played) if each.stands_in]:
        warnings.warn(
            f"The simulator crashes again and again in the episodes of seeds {replaced}, so later "
            "seeds were played in their place.",
            stacklevel=5,
        )
    cut = [each.figures["episode_length"] for each in played if each.is_cut]
    if cut and trial.warns_of_cap:
        warnings.warn(
            f"{len(cut)} of {trial.episodes} evaluation episodes were stopped at "
            f"{max(cut):,.0f} steps. Give the env a time limit, with "
            "`gymnasium.wrappers.TimeLimit`. `evaluate` and `watch` take `max_episode_steps`.",
            stacklevel=5,
        )
    for each in played if cut and trial.step_cap is None else ():
        each.figures[CUT_RATE] = float(each.is_cut)
    return played


def time_limit(envs: Copies) -> int | None:
    """The one that the env declares, if any."""
    env = envs.sources[0]
    while env is not None:
        for owner in (env, getattr(env, "spec", None)):
            for name in ("_max_episode_steps", "max_episode_steps"):
                if isinstance(limit := getattr(owner, name, None), int):
                    return limit
        env = vars(env).get("env")
    return None


def _round(
    collector: Collector,
    step_cap: int | None,
    on_step: Callable[[], None],
    count_steps: Callable[[int], None],
    keep_rows: bool,
    seed: int,
    count: int,
) -> list[Played]:
    """One episode of each of the first `count` copies."""
    envs, scratch = collector.copies, collector.progress
    cap = step_cap or max(STEP_CAP, time_limit(envs) or 0)
    patience = cap if step_cap or envs.is_endless else max(cap, _PATIENCE)
    envs.play_once(count)
    collector.reset(seed)
    numbers, ended, steps = collector.open_episodes()[:count], dict[int, Figures](), []
    for time in range(1, patience + 1):
        on_step()
        for episode in collector.step():
            if episode["copy"] < count:
                ended.setdefault(episode["copy"], episode["figures"])
        count_steps(collector.pending)
        scratch.steps += collector.pending
        step = collector.drain()
        if keep_rows:
            steps.append(step)
        if len(ended) == count:
            break
        if time == cap:
            at_cap = {i: collector.summary(i)["figures"] for i in range(count) if i not in ended}
    else:
        envs.is_endless |= step_cap is None
    rows, played = joined(steps), []
    for copy, number in enumerate(numbers):
        own = _of_episode(rows, number)
        if own and copy not in ended:
            own = {name: array[:cap] for name, array in own.items()}
            own["truncated"][-1] |= ~own["terminated"][-1]
        played.append(Played(ended.get(copy) or at_cap[copy], own, is_cut=copy not in ended))
    return played


def _whole(
    episode: Played, seed: int, spare: Iterator[int], play_round: Callable[[int, int], list[Played]]
) -> Played:
    """Plays an episode again after a crash, and after several a `spare` seed's in its place."""
    crashes, relaunches = 0, 0.0
    while math.isnan(episode.figures["return"]):
        crashes, relaunches = crashes + 1, relaunches + episode.figures.get(RELAUNCHES, 0)
        if crashes >= _ATTEMPTS and (seed := next(spare, -1)) < 0:
            raise RuntimeError("The simulator crashes in most episodes, so there is no score.")
        (episode,) = play_round(seed, 1)
    if relaunches:
        episode.figures[RELAUNCHES] += relaunches
    return episode._replace(stands_in=crashes >= _ATTEMPTS)


def record(policy: Policy, envs: Copies, trial: Trial) -> list[Arrays]:
    """The rows of each episode that has any."""
    return [each.rows for each in play(policy, envs, trial, keep_rows=True) if each.rows]


def by_figure(played: Sequence[Played], info_keys: Sequence[str]) -> dict[str, list[float | None]]:
    """Each figure's value in each episode, or None where it has none."""
    names = dict.fromkeys(name for each in played for name in each.figures)
    absent = {"success_rate": 0.0}  # an env may report it on successes only
    found = {name: [each.figures.get(name, absent.get(name)) for each in played] for name in names}
    seen = {name.key for name in names if isinstance(name, Reported)}
    wanted = (Reported(getattr(name, "key", name)) for name in info_keys)
    warn_of_unseen(unseen := [name for name in wanted if name.key not in seen])
    return found | {name: [None] * len(played) for name in unseen if name not in found}


def score(
    policy: Policy, envs: Copies, trial: Trial, on_step: Callable[[], None] = lambda: None
) -> Figures:
    """Means over the episodes. A table is scored on all of its rows instead."""
    if scored := envs.score(on_views(policy, trial.scratch(policy.progress), trial.mode)):
        return scored
    played = play(policy, envs, trial, on_step=on_step)
    means = {_as_given(name): _mean(x) for name, x in by_figure(played, trial.info_keys).items()}
    spread = float(np.std([each.figures["return"] for each in played]))
    return {"return": means["return"], "return_std": spread} | means


def on_views(policy: Policy, progress: Progress, mode: Mode) -> Act:
    """The policy on views of any size, each row as at an episode's start."""
    rng = progress.rng("evaluation")

    def act(view: Arrays) -> list[np.ndarray]:
        rows = len(next(iter(view.values())))
        memory = {name: column.zeros(rows) for name, column in policy.memory(mode).items()}
        outputs = policy.runner(mode, None)({**view, **memory, **scalars(progress)}, rng)
        if not np.isfinite(outputs["action"]).all():
            raise PolicyDiverged("The policy's scores are not finite: its weights have diverged.")
        return policy.leaves(outputs)

    return act


def names(keys: Sequence[str]) -> tuple[str, ...]:
    """What a fit logs its `info_keys` as. Each name knows its key."""
    return tuple(map(MetricNames((), in_fit=True).of, _listed(keys)))


def _listed(keys: Sequence[str]) -> Sequence[Hashable]:
    return [keys] if isinstance(keys, str | int | np.integer) else keys


def _as_given(name: str) -> Any:
    """A figure that has kept its name is returned under its own key, which may be no string."""
    is_kept = isinstance(name, Reported) and name == Reported(name.key)
    return getattr(name, "key", name) if is_kept else str(name)


def _of_episode(rows: Arrays, number: int) -> Arrays:
    if not rows or not (chosen := rows["episode"] == number).any():
        return {}
    return {name: array[chosen] for name, array in rows.items()}


def _mean(values: list[float | None]) -> float:
    known = [value for value in values if value is not None and not math.isnan(value)]
    return float(np.mean(known)) if known else math.nan
