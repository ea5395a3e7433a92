"""Scores a policy over whole episodes, without changing anything in the agent."""

import dataclasses
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import numpy as np

from kerasrl.base.progress import Progress
from kerasrl.base.settings import whole_number
from kerasrl.base.types import Mode
from kerasrl.envs.adapters.copies import Act, Copies
from kerasrl.envs.adapters.metric_names import MetricNames, Reported
from kerasrl.policies.traced import TracedPolicy
from kerasrl.rollouts.collector import Collector
from kerasrl.rollouts.means import warn_of_unseen
from kerasrl.rollouts.step_checks import PolicyDiverged
from kerasrl.spaces.columns import Arrays

STEP_CAP = 30_000


@dataclasses.dataclass(frozen=True)
class Trial:
    """Episode i starts from `seed + i`. Without a seed, one follows from the agent's."""

    episodes: int
    seed: int | None = None
    mode: Mode = "best"
    step_cap: int = STEP_CAP
    info_keys: Sequence[str] = ()
    before_step: Callable[[], None] = lambda: None

    @classmethod
    def checked(
        cls,
        episodes: int,
        seed: int | None,
        deterministic: bool,
        max_episode_steps: int = STEP_CAP,
        info_keys: Sequence[str] = (),
    ) -> Self:
        """From a user's arguments."""
        return cls(
            whole_number(episodes, "episodes"),
            None if seed is None else whole_number(seed, "seed", low=0),
            "best" if deterministic else "explore",
            whole_number(max_episode_steps, "max_episode_steps"),
            tuple(map(Reported, _listed(info_keys))),
        )

    def figures(self, policy: TracedPolicy, progress: Progress, copies: Copies) -> dict[str, float]:
        """Means over the episodes. A table is scored on all of its rows instead."""
        if scored := copies.score(on_views(policy, self._scratch(progress), self.mode)):
            return scored
        results = self.play(policy, progress, copies)
        keys = dict.fromkeys(key for figures in results for key in figures)
        seen = {name.key for name in keys if isinstance(name, Reported)}
        unseen = [name for name in self.info_keys if getattr(name, "key", name) not in seen]
        warn_of_unseen(unseen)
        means = {key: _mean([r[key] for r in results if key in r]) for key in keys}
        if "success_rate" in means:  # an env may report it on successes only
            means["success_rate"] = _mean([r.get("success_rate", 0.0) for r in results])
        spread = float(np.std([figures["return"] for figures in results]))
        found = {"return": means["return"], "return_std": spread}
        found |= {_as_given(name): mean for name, mean in means.items()}
        for name in unseen:
            found.setdefault(getattr(name, "key", name), float("nan"))
        return found

    def first_seed(self, progress: Progress) -> int:
        if self.seed is not None:
            return self.seed
        return int(self._scratch(progress).rng("evaluation seed").integers(2**30))

    def play(
        self,
        policy: TracedPolicy,
        progress: Progress,
        copies: Copies,
        recording: list[Arrays] | None = None,
    ) -> list[dict[str, float]]:
        """Each episode's figures. `recording` receives their rows.

        Each round takes the first episode of every copy. Taking whichever end first would favour
        short episodes.
        """
        scratch, seed = self._scratch(progress), self.first_seed(progress)
        rng = scratch.rng("evaluation")
        collector = Collector(policy, copies, scratch, rng, self.info_keys, in_fit=False)
        collector.use(self.mode)
        results: list[dict[str, float]] = []
        capped = 0
        while len(results) < self.episodes:
            running = set(range(min(copies.count, self.episodes - len(results))))
            copies.play_once(len(running))
            collector.reset(seed + len(results))
            numbers, played = collector.open_episodes()[: len(running)], []
            ended: dict[int, dict[str, float]] = {}
            for _ in range(self.step_cap):
                self.before_step()
                for episode in collector.step():
                    if episode["copy"] in running:
                        running.remove(episode["copy"])
                        ended[episode["copy"]] = episode["figures"]
                scratch.steps += collector.pending
                rows = collector.drain()
                if recording is not None:
                    played.append(rows)
                if not running:
                    break
            if recording is not None:
                recording += _by_episode(played, numbers)
            capped += len(running)
            ended |= {copy: collector.summary(copy)["figures"] for copy in running}
            results += [ended[copy] for copy in sorted(ended)]
        if capped:
            warnings.warn(
                f"{capped} of {self.episodes} evaluation episodes were stopped at "
                f"{self.step_cap:,} steps. Give the env a time limit, with "
                "`gymnasium.wrappers.TimeLimit`. `evaluate` also takes `max_episode_steps`.",
                stacklevel=5,
            )
        return results

    def _scratch(self, progress: Progress) -> Progress:
        seed = progress.seed if self.seed is None else self.seed
        return dataclasses.replace(progress, steps=0, seed=seed)


def on_views(policy: TracedPolicy, progress: Progress, mode: Mode) -> Act:
    """The policy on views of any size, each row as at an episode's start."""
    rng = progress.rng("evaluation")

    def act(view: Arrays) -> list[np.ndarray]:
        rows = len(next(iter(view.values())))
        memory = {name: column.zeros(rows) for name, column in policy.memory(mode).items()}
        outputs = policy.runner(mode, None)({**view, **memory, **policy.scalars(progress)}, rng)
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


def _by_episode(steps: list[Arrays], numbers: list[int]) -> list[Arrays]:
    rows = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
    chosen = (rows["episode"] == number for number in numbers)
    return [{name: array[at] for name, array in rows.items()} for at in chosen if at.any()]


def _mean(values: list[float]) -> float:
    return float(np.mean(values)) if values else float("nan")
