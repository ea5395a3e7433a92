"""Workers behind the interface of one `Collector`, so that the fit cycle is the same."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from kerasrl.base.progress import Progress
from kerasrl.base.settings import warn_unused
from kerasrl.base.types import Mode, State
from kerasrl.config import OnPolicyConfig
from kerasrl.distributed import cluster
from kerasrl.distributed.chunk import Chunk, Request
from kerasrl.distributed.gradients import GradientFeed
from kerasrl.distributed.ray_workers import DIED, RayWorkers
from kerasrl.distributed.worker import Job, shared_weights
from kerasrl.distributed.workers import Workers
from kerasrl.envs.adapters.copies import Copies
from kerasrl.replay.feeds import Feed, rollout_size
from kerasrl.rollouts.collector import joined
from kerasrl.rollouts.endings import Endings, Episode
from kerasrl.rollouts.means import Means
from kerasrl.spaces.columns import Arrays
from kerasrl.training.learner import Trainee

_SHARED_PROGRESS = ("steps", "total_steps", "updates", "learned_at", "restarted_at", "noise_scale")


class Pool:
    """Hands out the chunks that have arrived, in order. `copies`, the learner's, is never stepped.

    Until it is taken, episode e of worker w has the key e × workers + w.
    """

    policy_variables = ()  # they are read when they are sent, not after every update

    def __init__(
        self,
        actors: RayWorkers,
        copies: Copies,
        progress: Progress,
        weights: list[keras.Variable],
        info_keys: Sequence[str],
    ) -> None:
        self.actors, self.copies, self.progress, self.info_keys = (
            actors,
            copies,
            progress,
            info_keys,
        )
        self.pending = 0
        self._size = actors.settings.count
        self._rng = self.progress.rng("collect")
        self._mode: Mode = "explore"
        self._arrived: collections.deque[Chunk] = collections.deque()
        self._rows: list[Arrays] = []
        self._numbers: dict[int, int] = {}  # of the open episodes, by key
        self._weights, self._version = weights, 0
        self._sent: object = None
        self._journals = self._begun = False
        for worker in range(self._size):
            actors.hire(worker)
        self.copies_each, self.blank_gradient = self._gather("start")[0]
        self.count = self.copies_each * self._size
        self.most_pending = self.count * actors.settings.send_every

    def keep_journals(self) -> None:
        pass

    def reset(self) -> None:
        for worker in range(self._size):
            self._begin(worker)

    def use(self, mode: Mode, refresh: bool = False) -> None:
        self._mode = mode
        if refresh:
            self._sent = None

    def load(self, weights: np.ndarray) -> None:
        self._sent = None

    def report(self, means: Means) -> None:
        means.values["worker_restarts"] = self.actors.restarts

    def advance(self, wanted: int) -> list[Endings]:
        """Takes up to `wanted` rows, or none if none come soon. Returns the episodes they end."""
        raise NotImplementedError

    def drain(self) -> Arrays:
        rows, self._rows, self.pending = self._rows, [], 0
        return joined(rows)

    def open_episodes(self) -> list[int]:
        return list(self._numbers.values())

    def get_state(self) -> State:
        """Enough for any collector to go on with new episodes."""
        return {"rng": self._rng.bit_generator.state, "journals": [None] * self.count}

    def set_state(self, state: State) -> int:
        self._rng.bit_generator.state = state["rng"]
        self.reset()
        return len(state["journals"])

    def _begin(self, worker: int, state: State | None = None) -> None:
        self._begun = True
        self.actors.ask(worker, "begin", int(self._rng.integers(2**31)), self._journals, state)

    def _request(self, worker: int, ticks: int) -> None:
        if self._sent is None:
            self._sent = self.actors.ray.put([weight.numpy() for weight in self._weights])
            self._version += 1
        progress = {name: getattr(self.progress, name) for name in _SHARED_PROGRESS}
        request = Request(ticks, self._mode, progress, self._version)
        self.actors.ask(worker, "collect", request, self._sent)

    def _gather(self, method: str) -> dict[int, Any]:
        """Waits until no worker owes anything. Returns the answers to `method`, by worker."""
        found = {}
        while self.actors.is_busy():
            for worker, asked, answer in self.actors.answers():
                if answer is DIED:
                    self._on_death(worker)
                elif asked == method:
                    found[worker] = answer
        return found

    def _on_death(self, worker: int) -> None:
        if self._begun:
            self._arrived.append(Chunk({}, np.zeros(0), [], lost=worker))
            self._begin(worker)

    def _keyed(self, chunk: Chunk, worker: int) -> Chunk:
        self.copies.reports_success |= chunk.reports_success
        self.copies.reported_figures = chunk.reported_figures
        if chunk.rows:
            chunk.rows["episode"] = chunk.rows["episode"] * self._size + worker
        for episode in chunk.episodes:
            episode["number"] = episode["number"] * self._size + worker
            episode["copy"] += worker * self.copies_each
        return dataclasses.replace(chunk, worker=worker)

    def _take(self, chunk: Chunk) -> list[Episode]:
        numbers, before = self._numbers, self.progress.steps + self.pending
        if chunk.lost is not None:
            keys = [key for key in numbers if key % self._size == chunk.lost]
            return [{"number": numbers.pop(key)} for key in keys]
        if len(chunk.ticks):
            keys = chunk.rows["episode"].tolist()
            for key in dict.fromkeys(keys):
                if key not in numbers:
                    numbers[key] = self.progress.episodes
                    self.progress.episodes += 1
            self._rows.append(chunk.rows | {"episode": np.array([numbers[key] for key in keys])})
            self.pending += len(keys)
        for episode in chunk.episodes:
            episode["steps"] = before + int(chunk.ticks.searchsorted(episode["tick"], "right"))
            episode["number"] = numbers.pop(episode["number"])
        return chunk.episodes


class Synchronous(Pool):
    """Every worker takes the same steps with the same weights, so a run can be repeated."""

    def keep_journals(self) -> None:
        self._journals = True

    def advance(self, wanted: int) -> list[Endings]:
        for worker in range(self._size):
            self._request(worker, -(-wanted // self.count))
        chunks = self._gather("collect")  # the next call makes up for a worker that died
        self._arrived.append(Chunk.merged([self._keyed(chunks[w], w) for w in sorted(chunks)]))
        arrived, self._arrived = self._arrived, collections.deque()
        return [Endings.of(self._take(chunk)) for chunk in arrived]

    def get_state(self) -> State:
        for worker in range(self._size):
            self.actors.ask(worker, "state")
        states = self._gather("state")
        return super().get_state() | {
            "workers": [states.get(worker) for worker in range(self._size)],
            "numbers": list(self._numbers.items()),
        }

    def set_state(self, state: State) -> int:
        if len(state.get("workers", ())) != self._size or len(state["journals"]) != self.count:
            return super().set_state(state)
        for worker, saved in enumerate(state["workers"]):
            self._begin(worker, saved)
        self._rng.bit_generator.state = state["rng"]
        going_on = {e * self._size + w for w, kept in self._gather("begin").items() for e in kept}
        self._numbers = {key: number for key, number in state["numbers"] if key in going_on}
        return self.count - len(going_on)


class Asynchronous(Pool):
    """Each worker is asked for more, with the newest weights, as soon as a chunk of its is taken.

    No more steps are asked for than the fit still needs, so none is thrown away.
    """

    def __init__(
        self,
        actors: RayWorkers,
        copies: Copies,
        progress: Progress,
        weights: list[keras.Variable],
        info_keys: Sequence[str],
        rollout_size: Callable[[int], int] | None = None,
    ) -> None:
        """Given the `rollout_size` for a number of copies, workers send gradients."""
        super().__init__(actors, copies, progress, weights, info_keys)
        self._ticks, self._depth = actors.settings.send_every, actors.settings.queue
        if rollout_size:  # a whole rollout, on the weights after its last gradient
            self.most_pending, self._depth = rollout_size(self.copies_each), 1
            self._ticks = self.most_pending // self.copies_each
        self._lags: list[int] = []  # in updates, for each chunk since the last report
        self._promised: list[collections.deque[int]] = [
            collections.deque() for _ in range(self._size)
        ]  # rows
        self.gradients: collections.deque[Arrays] = collections.deque()
        self._free = collections.deque(list(range(self._size)) * self._depth)

    def report(self, means: Means) -> None:
        means.expect(["policy_lag"])
        means.add({"policy_lag": (sum(self._lags), len(self._lags))})
        self._lags.clear()
        super().report(means)

    @property
    def in_hand(self) -> int:
        return len(self._arrived[0].ticks) if self._arrived else 0

    def advance(self, wanted: int) -> list[Endings]:
        self._fetch()
        if not self._arrived:
            return []
        chunk, rest = self._arrived.popleft().split(wanted)
        if rest:
            self._arrived.appendleft(rest)
        elif chunk.lost is None:
            self._free.append(chunk.worker)
            self._lags.append(self.progress.updates - chunk.updates)
            self.gradients += [chunk.gradient] if chunk.gradient else []
        return [Endings.of(self._take(chunk))]

    def _fetch(self) -> None:
        while self._free and (ticks := min(self._ticks, self._unasked_ticks())) > 0:
            worker = self._free.popleft()
            self._promised[worker].append(ticks * self.copies_each)
            self._request(worker, ticks)
        for worker, method, answer in () if self._arrived else self.actors.answers():
            if answer is DIED:
                self._free.extend([worker] * len(self._promised[worker]))
                self._promised[worker].clear()
                self._on_death(worker)
            elif method == "collect":
                self._promised[worker].popleft()
                self._arrived.append(self._keyed(answer, worker))

    def _unasked_ticks(self) -> int:
        coming = sum(map(sum, self._promised)) + sum(len(c.ticks) for c in self._arrived)
        missing = self.progress.stops_at - self.progress.steps - self.pending - coming
        return -(-missing // self.copies_each)


@contextlib.contextmanager
def worker_pool(
    agent: Trainee, copies: Copies, job: Job, workers: Workers
) -> Iterator[tuple[Pool, Callable[[], Feed]]]:
    """Workers that have made their envs, and what makes the feed of their steps to the update."""
    learner = agent.learner
    config, store, progress = learner.config, learner.store, learner.progress
    if config.sends_gradients and agent.model.distribute_strategy.num_replicas_in_sync > 1:
        raise ValueError("A3C's workers compute its gradients, so make it outside the strategy.")
    if learner.plan.on_policy and workers.queue != Workers.queue:
        warn_unused("Workers.queue", "an on-policy agent's workers never run ahead of the learner")
    if config.sends_gradients and workers.send_every != Workers.send_every:
        warn_unused("Workers.send_every", "these workers send whole rollouts")
    packed, weights = job.packed(), shared_weights(agent)
    with (
        cluster.connected(workers.count * workers.cpus) as ray,
        contextlib.closing(RayWorkers(ray, workers, packed)) as actors,
    ):
        common = actors, copies, progress, weights, job.info_keys
        if isinstance(config, OnPolicyConfig) and config.sends_gradients:
            senders = Asynchronous(*common, functools.partial(rollout_size, config.rollout_steps))
            yield senders, lambda: GradientFeed(store, progress, agent.model.optimizer, senders)
        else:
            pool = Synchronous(*common) if learner.plan.on_policy else Asynchronous(*common)
            yield pool, lambda: learner.plan.feed(store, progress, pool.count)
