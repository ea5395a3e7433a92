"""From raw observations to env-ready actions. Training, `act`, `evaluate` and `export` use it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, Protocol

import keras
import numpy as np
import tensorflow as tf

from kerasrl.base import internals, replicas
from kerasrl.base.progress import Clock, Progress
from kerasrl.base.types import Mode, Nest, Tensors
from kerasrl.policies import runners
from kerasrl.policies.chooser import Choice, Chooser
from kerasrl.policies.export import Served, Serving
from kerasrl.policies.policy import scalars
from kerasrl.policies.weight_watch import WeightWatch
from kerasrl.spaces import tree
from kerasrl.spaces.columns import Arrays, Column
from kerasrl.spaces.task import Task


class Question(NamedTuple):
    """What a user asks a policy."""

    view: Arrays
    batched: bool
    answer: Callable[..., Nest]  # from the task's nested action to what was asked for


class Owner(Protocol):
    model: keras.Model
    clock: Clock
    progress: Progress
    watch: WeightWatch


class TracedPolicy:
    """An agent's `Policy`: a chooser, traced once for each mode and number of env copies."""

    def __init__(self, task: Task, chooser: Chooser, owner: Owner) -> None:
        self.task, self.noise, self.state_size = task, chooser.noise, chooser.state_size
        self._chooser, self._model = chooser, owner.model
        self._clock, self.progress, self._watch = owner.clock, owner.progress, owner.watch
        self._runners: dict[tuple[Mode, int | None], runners.Runner] = {}
        self._stamps: dict[tuple[Mode, int | None], int] = {}
        self._rng = owner.progress.rng("act")
        self._leaf_names = [f"env/{i}" for i in range(len(tree.leaves(task.action_space)))]

    def choose(self, view: Tensors, mode: Mode) -> Choice:
        """In float32: a few rows gain nothing from half precision, and on a CPU it is slow."""
        with self._clock.lock, internals.without_mixed_precision(self._model):
            return self._chooser(view, mode)

    # For a collector.

    def memory(self, mode: Mode) -> dict[str, Column]:
        noises = self.noise.memory(mode) if self.noise else ()
        sizes = dict.fromkeys(noises, self.task.action_size) | {"state": self.state_size}
        return {name: Column((size,), np.dtype(np.float32)) for name, size in sizes.items() if size}

    def runner(self, mode: Mode, rows: int | None) -> runners.Runner:
        """With current weights."""
        with self._clock.lock:
            if (mode, rows) not in self._runners:
                make = runners.fastest if rows else runners.CompiledGraph
                self._runners[mode, rows] = make(self._trace(mode, rows))
        self._runners[mode, rows].refresh()
        return self._runners[mode, rows]

    def current(self, mode: Mode, rows: int | None) -> runners.Runner:
        """`runner`, which rereads the weights only if they may have changed."""
        if self._stamps.get((mode, rows)) != (stamp := self._watch.stamp()):
            self.runner(mode, rows)
            self._stamps[mode, rows] = stamp
        return self._runners[mode, rows]

    def current_scalars(self) -> dict[str, np.float32]:
        return scalars(self.progress)

    def frozen(self, values: Sequence[tuple[keras.Variable, np.ndarray]]) -> runners.Runner:
        """Explores for one row, with these values in place of the weights."""
        return runners.fastest(self._trace("explore", 1, values))

    def leaves(self, outputs: Arrays) -> list[np.ndarray]:
        return [outputs[name] for name in self._leaf_names]

    def reads(self, weights: Sequence[keras.Variable]) -> list[keras.Variable]:
        """Those of `weights` that exploring reads."""
        return replicas.read_by(self._trace("explore", None), weights)

    def _trace(
        self, mode: Mode, rows: int | None, values: Sequence[tuple[keras.Variable, np.ndarray]] = ()
    ) -> runners.Function:
        columns = self.task.view_columns | self.memory(mode)
        signature = {name: tf.TensorSpec((rows, *c.shape), c.dtype) for name, c in columns.items()}
        signature |= {
            "seed": tf.TensorSpec([2], tf.int32),
            **dict.fromkeys(scalars(self.progress), tf.TensorSpec([])),
        }

        def policy(inputs: Tensors) -> Tensors:
            scope = keras.StatelessScope(values, initialize_variables=False) if values else None
            with (
                self._clock.at(inputs["seed"], progress=inputs["progress"]),
                scope or nullcontext(),
            ):
                action, leaves, carried = self.choose(inputs, mode)
            return carried | {"action": action} | dict(zip(self._leaf_names, leaves, strict=True))

        return tf.function(policy, autograph=False).get_concrete_function(signature)

    # For a user.

    def act(self, observation: Nest, state: Nest, mask: Nest, mode: Mode) -> Nest:
        """The action, and with a memory (action, state)."""
        view, batched, answer = self.question(observation, state, mask)
        outputs = self._run(view, mode)
        action = answer(self.task.nest_action(self.leaves(outputs), None if batched else 0))
        if not self.state_size:
            return action
        return action, outputs["state"] if batched else outputs["state"][0]

    def question(self, observation: Nest, state: Nest, mask: Nest) -> Question:
        if state is not None and not self.state_size:
            raise ValueError(
                "This agent has no recurrent state or frame stack, so `act` takes no `state`."
            )
        view, batched, answer = self._read(observation, mask)
        if self.state_size:
            view["state"] = self._checked_state(state, (_rows(view),) if batched else ())
        return Question(view, batched, answer)

    def predict(self, observations: Nest, mask: Nest, batch_size: int) -> Nest:
        self._require_stateless()
        view, batched, answer = self._read(observations, mask)
        if not batched:
            raise ValueError("`predict` takes a batch of observations. For one, use `act`.")
        starts = range(0, max(_rows(view), 1), batch_size)
        pieces = ({name: rows[i : i + batch_size] for name, rows in view.items()} for i in starts)
        parts = [self.leaves(self._run(piece, "best")) for piece in pieces]
        leaves = [np.concatenate(leaf) for leaf in zip(*parts, strict=True)]
        return answer(self.task.nest_action(leaves))

    def _read(self, observation: Any, mask: Any) -> Question:
        return Question(*self.task.read_view(observation, mask), lambda action: action)

    def _checked_state(self, state: Nest, rows: tuple[int, ...]) -> np.ndarray:
        shape = (*rows, self.state_size)
        if state is None:
            self._require_stateless()
        if np.asarray(state).shape != shape:
            raise ValueError(
                "This agent has a recurrent state or frame stack, and these observations need a "
                f"state of shape {shape}, not {np.asarray(state).shape}. Start from "
                "`agent.initial_state()`, with the size of any batch. A `player()` takes one "
                "observation at a time."
            )
        return np.asarray(state, np.float32).reshape(-1, self.state_size)

    def _require_stateless(self) -> None:
        if self.state_size:
            raise ValueError(
                "This agent has a recurrent state or frame stack. Make `player = agent.player()`, "
                "call `player.reset()` as each episode begins, and act with `player(observation)`. "
                "Or pass the state yourself, from `agent.initial_state()`: `action, state = "
                "agent.act(obs, state)`."
            )

    def _run(self, view: Arrays, mode: Mode) -> Arrays:
        rows = _rows(view)
        blank = {name: column.zeros(rows) for name, column in self.memory(mode).items()}
        runner = self.current(mode, 1 if rows == 1 else None)
        return runner({**blank, **view, **self.current_scalars()}, self._rng)

    # On tensors, as in an export.

    def serve(self, observation: Nest, mask: Nest = None) -> Nest:
        """The best actions for a batch."""
        self._require_stateless()
        return self._served(observation, {}, mask)[0]

    def serving(self) -> Serving:
        return Serving(self._served, self.task.signature(), self.state_size)

    def _served(self, observation: Any, memory: Tensors, mask: Any) -> Served:
        choice = self.choose(memory | self.task.view_of_tensors(observation, mask), "best")
        return self.task.nest_action(choice.leaves), choice.carried.get("state")


def _rows(view: Arrays) -> int:
    return len(next(iter(view.values())))
