"""Keeps a number of Ray actors alive, and hands over each of their answers once."""

import collections
import contextlib
from collections.abc import Iterator
from typing import Any

from kerasrl.distributed.worker import Worker
from kerasrl.distributed.workers import Workers

_SECONDS_TO_CLOSE = 10
_POLL_SECONDS = 0.2
DIED = object()  # in place of the answers that a dead worker owed


class RayWorkers:
    """Each worker answers in order. Nothing is retried, so nothing can arrive twice."""

    def __init__(self, ray: Any, settings: Workers, packed: list[bytes]) -> None:
        self.ray, self.settings = ray, settings
        self.restarts = 0
        self._packed = ray.put(packed)
        # Ray puts an actor that reserves nothing at all on a random node, whatever is asked.
        self._actor_class = ray.remote(num_cpus=settings.cpus, memory=1024)(Worker)
        self._nodes: dict[int, str] = {}
        self._actors: dict[int, Any] = {}
        self._owed: list[Any] = [collections.deque() for _ in range(settings.count)]
        self._deaths = [0] * settings.count

    def hire(self, worker: int) -> None:
        self._actors[worker] = self._actor_class.options(
            scheduling_strategy=self._place(worker)
        ).remote()
        self.ask(worker, "start", self._packed)

    def ask(self, worker: int, method: str, *arguments: Any) -> None:
        reference = getattr(self._actors[worker], method).remote(*arguments)
        self._owed[worker].append((reference, method))

    def is_busy(self) -> bool:
        return any(self._owed)

    def answers(self) -> Iterator[tuple[int, str, Any]]:
        """(worker, method, answer) for those that are ready, after a short wait for the first.

        A worker that has `DIED` is already being replaced.
        """
        heads = {owed[0][0]: worker for worker, owed in enumerate(self._owed) if owed}
        self.ray.wait(list(heads), timeout=_POLL_SECONDS)
        for reference in self.ray.wait(list(heads), num_returns=len(heads), timeout=0)[0]:
            worker = heads[reference]
            method = self._owed[worker].popleft()[1]
            yield worker, method, self._answer(worker, method, reference)

    def close(self) -> None:
        """Lets the workers close their envs, unless that takes long."""
        with contextlib.suppress(self.ray.exceptions.RayError):
            try:
                closing = [actor.close.remote() for actor in self._actors.values()]
                self.ray.wait(closing, num_returns=len(closing), timeout=_SECONDS_TO_CLOSE)
            finally:
                for actor in self._actors.values():
                    self.ray.kill(actor)

    def _place(self, worker: int) -> Any:
        """Ray spreads actors by what they reserve, so those that reserve no CPU are dealt out."""
        alive = [node for node in self.ray.nodes() if node["Alive"]]
        cpus = {n["NodeID"]: n["Resources"]["CPU"] for n in alive if n["Resources"].get("CPU")}
        if self.settings.cpus or not cpus:
            return "SPREAD"
        load, last = collections.Counter(self._nodes.values()), self._nodes.get(worker)
        # Where a worker has just died, the node may be gone before Ray knows it.
        self._nodes[worker] = min(cpus, key=lambda node: (node == last, load[node] / cpus[node]))
        strategies = self.ray.util.scheduling_strategies
        return strategies.NodeAffinitySchedulingStrategy(self._nodes[worker], soft=True)

    def _answer(self, worker: int, method: str, reference: Any) -> Any:
        errors = self.ray.exceptions
        try:
            answer = self.ray.get(reference)
        except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as error:
            self._replace(worker, error)
            return DIED
        if method == "collect":
            self._deaths[worker] = 0
        return answer

    def _replace(self, worker: int, cause: Exception) -> None:
        self._deaths[worker] += 1
        if self._deaths[worker] > self.settings.restarts:
            raise RuntimeError(
                f"Worker {worker} died {self._deaths[worker]} times in a row without sending a "
                "step. Look for a crash in the env or a lack of memory, or allow more with "
                f"`Workers(restarts=...)`. Ray says: {cause}"
            ) from cause
        self.restarts += 1
        self.ray.kill(self._actors[worker])
        self._owed[worker].clear()
        self.hire(worker)
