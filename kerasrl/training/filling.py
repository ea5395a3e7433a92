"""Puts logged episodes into a replay."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kerasrl.base.progress import Progress
from kerasrl.config import Config
from kerasrl.data import episodes, minari_files
from kerasrl.data.episodes import Episodes
from kerasrl.replay import Replay
from kerasrl.spaces.columns import Arrays
from kerasrl.spaces.task import Task
from kerasrl.training.learner import Learner
from kerasrl.updates.rewards import RUNNING_RETURN, RunningReturn

_EMPTY = (
    "The offline data has no step whose next observation is known. Add more steps, or "
    "`next_observations`."
)


def is_logs(data: object) -> bool:
    return isinstance(data, Episodes) or minari_files.is_dataset(data)


def refuse_hindsight(config: Config) -> None:
    if "hindsight" in config.options():
        raise ValueError(
            "`hindsight` asks the env for new rewards, and offline data has no env. Call "
            "`fill_replay(logs)` and then `fit(env, steps)`, or leave `hindsight` out."
        )


def task_of(logs: object, masks: bool) -> Task:
    for _, part in _titled(logs):
        return episodes.task_of(part, masks)
    raise ValueError(_EMPTY)


def checked(logs: object, task: Task, capacity: int) -> list[Arrays]:
    """The logs' transitions, in parts."""
    parts: list[Arrays] = []
    for title, part in _titled(logs):
        if not parts:
            _require_fitting(task, part)
        try:
            parts.append(episodes.transitions(part, task))
        except ValueError as error:
            raise ValueError(f"{title}{error}") from None
    if not (count := sum(len(rows["reward"]) for rows in parts)):
        raise ValueError(_EMPTY)
    if count > capacity:
        raise ValueError(
            f"The offline data has {count:,} steps, but the replay buffer holds only {capacity:,}. "
            f"Make the agent with `buffer_size={count}` or more."
        )
    return parts


def fill(learner: Learner, parts: list[Arrays]) -> int:
    """Stores them unless the replay still holds them. Returns how many steps they are."""
    replay, count, digest = learner.store, sum(len(r["reward"]) for r in parts), _digest(parts)
    assert isinstance(replay, Replay)
    earlier = learner.logs_stored.get(digest)
    if not (earlier and replay.added - len(replay) <= earlier[0] and earlier[-1] < replay.added):
        _store(replay, parts, learner, is_new=True)
        learner.logs_stored[digest] = range(replay.added - count, replay.added)
    return count


def as_replay(logs: object, learner: Learner, envs: Sequence[Any]) -> Replay:
    """A store of their own, for mixing into batches."""
    if learner.plan.on_policy or learner.task.agents or learner.model.state_size:
        raise TypeError(
            "`logs=` needs an off-policy single agent without a recurrent state or frame stack, "
            "such as SAC or DQN. For another agent, train BC on the data, and use `warm_start`."
        )
    parts = checked(logs, learner.task, capacity=2**62)
    plan, count = learner.plan, sum(len(rows["reward"]) for rows in parts)
    options = {**plan.options, "capacity": count, "prioritized": False}
    store = dataclasses.replace(plan, options=options).make_store(learner.progress.rng("logs"))
    assert isinstance(store, Replay)
    for extension in learner.inputs.extensions:
        extension.on_env(envs, store)
    digest = _digest(parts)
    _store(store, parts, learner, is_new=digest not in learner.logs_seen)
    learner.diagnostics.take_in(store, store.latest(0))
    learner.logs_seen.add(digest)
    return store


def _store(replay: Replay, parts: list[Arrays], learner: Learner, is_new: bool) -> None:
    """The statistics take in only logs that are new to them."""
    if "cost_limit" in learner.config.options():
        raise ValueError(
            "Offline data holds no costs, so an agent with a `cost_limit` cannot use it."
        )
    count = sum(len(rows["reward"]) for rows in parts)
    replay.reserve(replay.added + count)
    for rows in parts:
        _add(replay, rows, learner.progress)
    if is_new:
        learner.kept.give_way()
    for slots in np.array_split(replay.latest(count), -(-count // 4096)) if is_new else ():
        learner.inputs.take_in(replay, slots)


def _titled(logs: object) -> Iterable[tuple[str, Episodes]]:
    if not is_logs(logs):
        raise TypeError(
            "Expected `kerasrl.data.Episodes(...)` or `minari.load_dataset(id)`, but got a "
            f"{type(logs).__name__}."
        )
    return [("", logs)] if isinstance(logs, Episodes) else minari_files.read(logs)


def _require_fitting(task: Task, logs: Episodes) -> None:
    observations = logs.observation_space
    actions = task.action_space if logs.action_space is None else logs.action_space
    observations = task.observation_space if observations is None else observations
    task.require_same(Task(observations, actions, task.mask_source))


def _add(replay: Replay, rows: Arrays, progress: Progress) -> None:
    ends, first = rows["terminated"] | rows["truncated"], progress.episodes
    rows["episode"] = first + np.cumsum(ends) - ends
    progress.episodes += int(ends.sum())
    if RUNNING_RETURN in replay.columns:
        rows[RUNNING_RETURN] = RunningReturn.along(replay.gamma, rows["reward"], ends)
    replay.add(rows)
    replay.end_episode(*range(first, progress.episodes))


def _digest(parts: list[Arrays]) -> bytes:
    digest = hashlib.sha256()
    for rows in parts:
        for array in rows.values():
            digest.update(np.ascontiguousarray(array).data)
    return digest.digest()
