"""Steps envs with a policy, checks what they return, and keeps each episode's score."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from kerasrl.acting.policy import Policy
from kerasrl.acting.runners import Runner
from kerasrl.base.progress import Progress
from kerasrl.base.types import Mode, State
from kerasrl.envs.copies import Copies, Step
from kerasrl.spaces.columns import Arrays, check_values
from kerasrl.training.logs import Means
from kerasrl.training.tally import Episode, Info, Tally


class PolicyDiverged(FloatingPointError):
    """The policy chose an action that is not finite."""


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
    def advance(self, wanted: int) -> list[Episode]: ...
    def drain(self) -> Arrays: ...
    def open_episodes(self) -> list[int]: ...
    def report(self, means: Means) -> None: ...
    def keep_journals(self) -> None: ...
    def get_state(self) -> State: ...
    def set_state(self, state: State) -> int: ...


class Collector:
    """Call `reset` and `use`, then `step` any number of times, and `drain` for the transitions."""

    most_pending = 512  # rows held outside the store, which keeps images more compactly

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
        self.pending = 0  # transitions not yet drained
        self.runner: Runner
        self._mode: Mode | None = None
        self._rows: list[Arrays] = []
        task = copies.task
        self._view = copies.blank_view()
        self._memory: Arrays = {}
        self._tally = Tally(copies, progress, info_keys, scaling_gamma, in_fit)
        self._floats = [name for name, c in task.view_columns.items() if c.dtype.kind == "f"]
        self._coded = [leaf for leaf in task.leaves if leaf.is_coded]

    def reset(self, seed: int | None = None) -> None:
        self._view = self.copies.reset(new_seed(self.rng) if seed is None else seed)
        self._begin(list(range(self.count)))
        self._check_view(self._view)

    def use(self, mode: Mode, refresh: bool = False) -> None:
        """Chooses how to act, at the current progress. `refresh` also rereads the weights."""
        self._scalars = self.policy.scalars(self.progress)
        if refresh or mode != self._mode:
            self._mode, self.runner = mode, self.policy.runner(mode, self.copies.count)
            for name, column in self.policy.memory(mode).items():
                self._memory.setdefault(name, column.zeros(self.copies.count))

    @property
    def policy_variables(self) -> Sequence[tf.Variable]:
        """Those whose values `load` takes, flattened and joined."""
        return self.policy.runner("explore", self.count).variables

    def load(self, weights: np.ndarray) -> None:
        self.runner.load(weights)

    def advance(self, wanted: int) -> list[Episode]:
        """Adds some rows to `pending`, and returns the episodes that they end."""
        return self.step()

    def step(self) -> list[Episode]:
        """Steps every copy once. Returns the episodes that ended."""
        view = self._view
        outputs = self.runner({**view, **self._memory, **self._scalars}, self.rng)
        if not _is_finite(outputs["action"]):
            raise PolicyDiverged(
                f"The policy chose a NaN or infinite action at step {self._step_number(0):,}: its "
                "weights have diverged. Lower `learning_rate`, or set `max_grad_norm`."
            )
        step = self.copies.step(self.policy.leaves(outputs))
        self._check(step)
        row = {f"next_{name}": array for name, array in step.next_view.items()}
        row.update(view, action=outputs["action"], reward=step.reward)
        row.update(terminated=step.terminated, truncated=step.truncated)
        real = step.real
        row.update(self._tally.add(step.reward, real))
        if "state" in outputs:
            row.update(state=self._memory["state"], carried=outputs["state"])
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
        episodes = [self.summary(i, info, step.means.get(i)) for i, info in step.ended.items()]
        episodes = [e for e in episodes if e["figures"]["episode_length"]]  # not all discarded
        self._begin(list(step.ended))
        return episodes

    def drain(self) -> Arrays:
        rows, self._rows, self.pending = self._rows, [], 0
        return joined(rows)

    def summary(self, copy: int, info: Info, means: Info | None = None) -> Episode:
        """A copy's episode so far. A team's figures come from the `means` of its agents' infos."""
        steps, number = self.progress.steps + self.pending, int(self._tally.numbers[copy])
        figures = self._tally.figures(copy, info if means is None else means)
        return Episode(number=number, figures=figures, info=info, copy=copy, steps=steps)

    def report(self, means: Means) -> None:
        pass

    def keep_journals(self) -> None:
        self.copies.keep_journals()

    def open_episodes(self) -> list[int]:
        return self._tally.numbers.tolist()

    def get_state(self) -> State:
        return {
            "copies": {"view": self._view, "memory": self._memory} | self._tally.get_state(),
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
        self._tally.set_state(state["copies"])
        seed = int(self.progress.rng("retrace").integers(2**30))
        self._view, lost = self.copies.retrace(state["journals"], self._view, seed)
        self._begin(lost)
        return len(lost)

    def _begin(self, copies: list[int]) -> None:
        self._tally.begin(copies)
        for name, memory in self._memory.items():
            self._memory[name] = memory = memory.copy()  # pending rows hold the old arrays
            memory[copies] = 0

    def _step_number(self, copy: int) -> int:
        return self.progress.steps + self.pending + copy + 1

    def _check(self, step: Step) -> None:
        if not _is_finite(step.reward):
            self._refuse_non_finite("reward", step.reward)
        if step.view is not step.next_view:
            self._check_values(step.next_view)
        self._check_view(step.view)

    def _check_view(self, view: Arrays) -> None:
        self._check_values(view)
        stuck = self.copies.task.stuck(view)
        if stuck is not None and stuck.any():
            raise ValueError(
                f"The action mask of env copy {stuck.argmax()} is missing or allows no action, "
                f"near step {self._step_number(0):,}. End the episode there, or allow an action."
            )

    def _check_values(self, view: Arrays) -> None:
        for name in self._floats:
            if not _is_finite(view[name]):
                self._refuse_non_finite(name, view[name])
        for leaf in self._coded:
            check_values(leaf, view[leaf.name])

    def _refuse_non_finite(self, name: str, values: np.ndarray) -> None:
        bad = ~(np.abs(values) <= np.finfo(np.float32).max).reshape(len(values), -1).all(axis=1)
        if bad.any():
            copy = int(bad.argmax())
            raise ValueError(
                f"Env copy {copy} returned NaN or infinity in `{name}` at step "
                f"{self._step_number(copy):,} ({values[copy]!s:.100}). That step was not stored. "
                "Correct the env, or clip the value in a wrapper."
            )


def new_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**30))


def joined(rows: list[Arrays]) -> Arrays:
    if len(rows) < 2:
        return rows[0] if rows else {}
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _is_finite(values: np.ndarray) -> np.bool_:
    """A quick first look, which may also flag values that are merely huge."""
    return np.vdot(values, values) < 1e38
