"""Steps envs with a policy, and turns what they return into rows."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from kerasrl.base.progress import Progress
from kerasrl.base.types import Mode, State
from kerasrl.envs.adapters import opponents
from kerasrl.envs.adapters.copies import Copies
from kerasrl.policies.policy import Policy, Run, scalars
from kerasrl.policies.runners import Runner
from kerasrl.policies.traced import TracedPolicy
from kerasrl.rollouts.endings import Endings, Episode
from kerasrl.rollouts.means import Means
from kerasrl.rollouts.statistics import EpisodeStatistics
from kerasrl.rollouts.step_checks import StepChecks
from kerasrl.spaces.columns import Arrays
from kerasrl.spaces.task import Sparse

# Of the rows held outside the store, which keeps images and wide columns more compactly.
_MOST_PENDING, _MOST_UNPACKED_BYTES = 512, 2**22


class Collecting(Protocol):
    """What the fit cycle and `Checkpoint` use of a `Collector`, or of workers in its place."""

    copies: Copies
    count: int
    pending: int
    most_pending: int
    info_keys: Sequence[str]

    @property
    def policy_variables(self) -> Sequence[tf.Variable]: ...
    def reset(self) -> None: ...
    def use(self, mode: Mode, refresh: bool = False) -> None: ...
    def load(self, weights: np.ndarray) -> None: ...
    def advance(self, wanted: int) -> list[Endings]: ...
    def drain(self) -> Arrays: ...
    def open_episodes(self) -> list[int]: ...
    def report(self, means: Means) -> None: ...
    def keep_journals(self) -> None: ...
    def get_state(self) -> State: ...
    def set_state(self, state: State) -> int: ...


class Collector:
    """Call `reset` and `use`, then `step` any number of times, and `drain` for the transitions."""

    def __init__(
        self,
        policy: Policy,
        copies: Copies,
        progress: Progress,
        rng: np.random.Generator,
        info_keys: Sequence[str] = (),
        scaling_gamma: float | None = None,
        in_fit: bool = True,
    ) -> None:
        self.policy, self.copies, self.progress, self.rng = policy, copies, progress, rng
        self.info_keys, self.count = info_keys, copies.count
        opponents.seat_by_default(copies, policy, in_fit)
        self.pending = 0  # transitions not yet drained
        packed = [c for c in copies.task.row_columns.values() if isinstance(c, Sparse)]
        fitting = _MOST_UNPACKED_BYTES // (1 + sum(column.zeros().nbytes for column in packed))
        self.most_pending = min(max(fitting, 1), _MOST_PENDING)
        self.runner: Run
        self._mode: Mode | None = None
        self._rows: list[Arrays] = []
        self._view = copies.blank_view()
        self._memory: Arrays = {}
        self._statistics = EpisodeStatistics(copies, progress, info_keys, scaling_gamma, in_fit)
        self._checks = StepChecks(copies.task, lambda: progress.steps + self.pending)

    def reset(self, seed: int | None = None) -> None:
        self._view = self.copies.reset(new_seed(self.rng) if seed is None else seed)
        self._begin(np.arange(self.count))
        self._checks.view(self._view)

    def use(self, mode: Mode, refresh: bool = False) -> None:
        """Chooses how to act, at the current progress. `refresh` also rereads the weights."""
        self._scalars = scalars(self.progress)
        if refresh or mode != self._mode:
            self._mode, self.runner = mode, self.policy.runner(mode, self.copies.count)
            for name, column in self.policy.memory(mode).items():
                self._memory.setdefault(name, column.zeros(self.copies.count))

    @property
    def policy_variables(self) -> Sequence[tf.Variable]:
        """Those whose values `load` takes, flattened and joined."""
        assert isinstance(self.policy, TracedPolicy)
        return self.policy.runner("explore", self.count).variables

    def load(self, weights: np.ndarray) -> None:
        assert isinstance(self.runner, Runner)
        self.runner.load(weights)

    def step(self) -> list[Episode]:
        """Steps every copy once. Returns the episodes that ended."""
        return [episode for endings in self.advance(1) for episode in endings.each()]

    def advance(self, wanted: int) -> list[Endings]:
        """Adds some rows to `pending`, and returns the episodes that they end."""
        view = self._view
        outputs = self.runner({**view, **self._memory, **self._scalars}, self.rng)
        self._checks.action(outputs["action"])
        step = self.copies.step(self.policy.leaves(outputs))
        self._checks.reward(step.reward)
        if step.view is not step.next_view:
            self._checks.values(step.next_view)
        self._checks.view(step.view)
        row = {f"next_{name}": array for name, array in step.next_view.items()}
        row.update(view, action=outputs["action"], reward=step.reward)
        row.update(terminated=step.terminated, truncated=step.truncated)
        real = step.real
        row.update(self._statistics.add(step.reward, real))
        if self.copies.counts_costs:
            row.update(self._statistics.add_cost(step.cost))
        if "state" in outputs:
            row.update(state=self._memory["state"], next_state=outputs["state"])
        if step.executed:
            row["action"] = row["action"].copy()
            for copy, action in step.executed.items():
                row["action"][copy] = self.copies.task.actions.encode(action)[0]
        if real is not None:
            row = {name: array[real] for name, array in row.items()}
        self._rows.append(row)
        self.pending += len(row["episode"])
        self._view = step.view
        for name, memory in self._memory.items():
            memory = outputs.get(name, memory)
            self._memory[name] = memory if real is None else (memory.T * real).T
        if not step.ended:
            return []
        ended, steps = np.fromiter(step.ended, np.int64), self.progress.steps + self.pending
        endings = self._statistics.endings(
            self._statistics.with_steps(ended), step.ended, step.means, steps
        )
        self._begin(ended)
        return [endings]

    def drain(self) -> Arrays:
        rows, self._rows, self.pending = self._rows, [], 0
        return joined(rows)

    def summary(self, copy: int) -> Episode:
        """A copy's episode so far."""
        steps = self.progress.steps + self.pending
        return self._statistics.endings(np.array([copy]), {copy: {}}, {}, steps).each()[0]

    def report(self, means: Means) -> None:
        pass

    def keep_journals(self) -> None:
        self.copies.keep_journals()

    def open_episodes(self) -> list[int]:
        return self._statistics.numbers.tolist()

    def get_state(self) -> State:
        return {
            "copies": {"view": self._view, "memory": self._memory} | self._statistics.get_state(),
            "journals": self.copies.journals(),
            "rng": self.rng.bit_generator.state,
        }

    def set_state(self, state: State) -> int:
        """Continues the saved episodes where the envs allow it. Returns how many were cut."""
        self.rng.bit_generator.state = state["rng"]
        if "copies" not in state or len(state["journals"]) != self.count:
            self.reset()
            return len(state["journals"])
        self._view, self._memory = state["copies"]["view"], state["copies"]["memory"]
        self._statistics.set_state(state["copies"])
        seed = int(self.progress.rng("retrace").integers(2**30))
        self._view, lost = self.copies.retrace(state["journals"], self._view, seed)
        self._begin(np.array(lost, np.int64))
        return len(lost)

    def _begin(self, copies: np.ndarray) -> None:
        self._statistics.begin(copies)
        for name, memory in self._memory.items():
            self._memory[name] = memory = memory.copy()  # pending rows hold the old arrays
            memory[copies] = 0


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**30))


def joined(rows: list[Arrays]) -> Arrays:
    if len(rows) < 2:
        return rows[0] if rows else {}
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
