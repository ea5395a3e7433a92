"""Replay that pretends that the goal was one that the episode reached."""

import bisect
import dataclasses
from typing import Any, Self

import numpy as np

from kerasrl.ops.batch import BETWEEN
from kerasrl.replay.buffer import Replay
from kerasrl.replay.goal_ends import GoalEnds
from kerasrl.spaces.columns import Arrays

ACHIEVED, DESIRED = "observation/achieved_goal", "observation/desired_goal"


class HindsightReplay(Replay):
    """Goals are replaced as a batch is drawn. The stored rows never change."""

    infers_ends, _seen = False, GoalEnds()  # also for a pickled replay that lacks them

    def __init__(
        self, *args: Any, hindsight: Any, infers_ends: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.hindsight, self.infers_ends = hindsight, infers_ends
        self.env: Any = None  # whose `compute_reward` is used
        self._episodes: dict[int, list[int]] = {}  # their rows, counted as `added` is

    def add(self, rows: Arrays) -> None:
        self._index(rows["episode"], self.added)
        super().add(rows)
        while self._episodes and next(iter(self._episodes.values()))[-1] < self.added - len(self):
            del self._episodes[next(iter(self._episodes))]

    def blank(self) -> Self:
        blank = super().blank()
        blank.hindsight = dataclasses.replace(self.hindsight, goals_per_step=0)  # needs no env
        return blank

    def clear(self) -> None:
        super().clear()
        self._episodes, self._seen = {}, GoalEnds()

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"goal_ends": self._seen.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._seen = GoalEnds.from_state(state["goal_ends"])
        self._episodes = {}
        self._index(self.read("episode", self.latest(len(self))), self.added - len(self))

    def _index(self, episodes: np.ndarray, first: int) -> None:
        for number, episode in enumerate(episodes.tolist(), first):
            self._episodes.setdefault(episode, []).append(number)

    def batch_at(self, slots: np.ndarray, weight: np.ndarray, rng: np.random.Generator) -> Arrays:
        ratio = self.hindsight.goals_per_step
        relabelled = rng.random(slots.shape) * (ratio + 1) < ratio
        goals = self.read(f"next_{ACHIEVED}", self._goal_slots(slots[relabelled], rng))
        if len(goals) and self.infers_ends and self._seen.rows_seen < self.added:
            self._look_for_ends()

        def outcome(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            reward, terminated = self.outcome(at)
            if len(goals):
                old = reward[relabelled], terminated[relabelled]
                reward[relabelled], terminated[relabelled] = self._judge(
                    at[relabelled], goals, *old
                )
            return reward, terminated

        batch, lengths = self.n_steps(slots, outcome)
        between, ahead = self.between(slots, lengths, rng)
        batch |= between
        if len(goals):
            self._relabel(batch, "observation/", relabelled, goals)
            self._relabel(batch, "next_observation/", relabelled, goals)
            if ahead is not None:
                steps = np.broadcast_to(relabelled[..., None], ahead.shape)
                each = np.repeat(goals, ahead.shape[-1], 0)
                self._relabel(batch, f"{BETWEEN}observation/", steps, each)
        return batch | {"weight": weight, "relabelled": relabelled.astype(np.float32)}

    def _relabel(self, batch: Arrays, prefix: str, chosen: np.ndarray, goals: np.ndarray) -> None:
        names = {name.removeprefix(prefix): name for name in batch if name.startswith(prefix)}
        rows = {key: batch[name][chosen] for key, name in names.items()}
        for key, values in self.hindsight.relabel_observation(rows, goals).items():
            batch[names[key]] = np.array(batch[names[key]])  # images are read-only
            batch[names[key]][chosen] = values

    def _goal_slots(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        strategy, oldest = self.hindsight.strategy, self.added - len(self)
        if strategy == "next":
            return slots
        numbers = oldest + (slots - oldest) % self.capacity
        draws = zip(
            numbers.tolist(),
            self.read("episode", slots).tolist(),
            rng.random(len(slots)).tolist(),
            strict=True,
        )
        chosen = []
        for number, episode, draw in draws:
            rows = self._episodes[episode]
            first = bisect.bisect_left(rows, number if strategy == "future" else oldest)
            chosen.append(
                rows[-1 if strategy == "final" else first + int(draw * (len(rows) - first))]
            )
        return np.array(chosen, np.int64) % self.capacity

    def _judge(self, slots: np.ndarray, goals: np.ndarray, reward: Any, terminated: Any) -> Any:
        """The reward and termination of these rows, had `goals` been the goals."""
        achieved, real_goals = self.read(f"next_{ACHIEVED}", slots), self.read(DESIRED, slots)
        new_reward = self._reward(achieved, goals)
        if self.hindsight.keep_other_reward:
            new_reward = new_reward + reward - self._reward(achieved, real_goals)
        failed = terminated.copy()  # whatever the goal
        if terminated.any():
            failed[terminated] = ~self._ends(achieved[terminated], real_goals[terminated])
        return new_reward, failed | self._ends(achieved, goals)

    def _reward(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        reward = np.asarray(self.hindsight.reward(self.env, achieved, goals), np.float64)
        if reward.size != len(goals):
            raise ValueError(
                f"`compute_reward` must give one reward per row, shape {(len(goals),)}, "
                f"but gave {reward.shape}. Reduce over the last axis only."
            )
        return reward.ravel()

    def _gap(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return np.maximum(self._reward(goals, goals) - self._reward(achieved, goals), 0)

    def _ends(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        ends, widest = self.hindsight.terminated(self.env, achieved, goals), self._seen.widest_gap
        return ends if widest is None else ends | (self._gap(achieved, goals) <= widest)

    def _look_for_ends(self) -> None:
        """Takes in the new rows, but for the ends that the env's own method accounts for."""
        slots = self.latest(self.added - self._seen.rows_seen)
        achieved, goals = self.read(f"next_{ACHIEVED}", slots), self.read(DESIRED, slots)
        gaps, ended = self._gap(achieved, goals), self.read("terminated", slots)
        ending = gaps[ended]
        if len(ending):
            ending = ending[~self.hindsight.terminated(self.env, achieved[ended], goals[ended])]
        self._seen = self._seen.after(self.added, gaps[~ended], ending)
