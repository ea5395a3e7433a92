"""What a built agent learns with: its store, its compiled updates and its diagnostics."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import keras
import numpy as np

from kerasrl.base.types import State, Tensors
from kerasrl.config import Config
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.opening import Source
from kerasrl.ops.batch import Batch
from kerasrl.policies.traced import TracedPolicy
from kerasrl.replay.plan import Store, StorePlan
from kerasrl.saving.kept import Kept
from kerasrl.saving.restoring import all_variables
from kerasrl.spaces.columns import Arrays
from kerasrl.training.diagnostics import Diagnostics
from kerasrl.training.surveyed import Surveyed
from kerasrl.training.verdict import Verdict
from kerasrl.updates.inputs import Inputs
from kerasrl.updates.tools import UpdateTools
from kerasrl.updates.update import Step, UpdateCache


class Learner:
    """`step` is one update on stored columns. `annotate` is an on-policy agent's, if it has one."""

    def __init__(
        self,
        tools: UpdateTools,
        plan: StorePlan,
        inputs: Inputs,
        step: Step,
        annotate: Callable[[Batch], Tensors] | None,
        has_own_passes: bool,
        kept: Kept,
    ) -> None:
        self.tools, self.model, self.progress = tools, tools.model, tools.progress
        self.config: Config = tools.model.config
        self.task, self.plan, self.inputs = tools.model.task, plan, inputs
        self.annotate, self.is_plain = annotate, plan.is_plain and not has_own_passes
        self.store, self.kept = plan.make_store(self.progress.rng("replay")), kept
        self.updates = UpdateCache(tools, step, self.store.priorities is not None)
        gamma = float(np.max(self.store.gamma))
        self.diagnostics = Diagnostics(self.model, kept, inputs.scaled, gamma)
        self.fetch_rows: Callable[[], None] | None = None  # while a fit keeps them on the device
        self.drawn: list[Arrays] = []  # with `overlap`: the batches of the round to come
        self.logs_stored: dict[bytes, range] = {}  # by digest: the rows that `fill_replay` made
        self.logs_seen: set[bytes] = set()  # digests of `fit(logs=...)`

    def whole_store(self) -> Store:
        if self.fetch_rows:
            self.fetch_rows()
        return self.store

    def get_state(self) -> State:
        return {
            "progress": dataclasses.asdict(self.progress),
            "variables": [variable.numpy() for variable in all_variables(self.model)],
            "rates_at_start": self.model.optimizer.rates.at_start,
            "replay": self.whole_store().get_state(),
            "diagnostics": self.diagnostics.get_state(),
            "kept": self.kept.get_state(),
            "drawn": self.drawn,
        }

    def set_state(self, state: State) -> None:
        optimizer = self.model.optimizer
        self.store.set_state(state.pop("replay"))  # first: memory may refuse it
        vars(self.progress).update(state["progress"])
        self.updates.clear()
        optimizer.rates.resuming, optimizer.rates.saved_at_start = True, state["rates_at_start"]
        with optimizer.keeping_rates():
            for variable, value in zip(all_variables(self.model), state["variables"], strict=True):
                variable.assign(value)
        self.diagnostics.set_state(state["diagnostics"])
        self.kept.set_state(state["kept"])
        self.drawn = state["drawn"]


class Trainee(Protocol):
    """An agent, as a fit needs it. It has a `learner` and a `policy` once it has opened an env."""

    model: keras.Model
    learner: Learner
    policy: TracedPolicy
    surveyed: Surveyed | None
    verdict: Verdict | None
    reason: str  # for what `auto` chose, if it made the agent

    def open(
        self, env: Source, num_envs: int | None = None, seed: int | None = None
    ) -> AbstractContextManager[Copies]: ...
    def kind_named(self, algorithm: str) -> type[keras.Model]: ...
    def resuming(
        self, algorithm: str, settings: State, source: str
    ) -> AbstractContextManager[None]: ...
    def twin(self) -> "Callable[[], Trainee]": ...
