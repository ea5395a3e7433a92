"""The best policy of a fit, in the model's variables, and the latest weights beside it."""

import dataclasses
import hashlib
import json
import math

import keras
import numpy as np

from kerasrl.base.types import State
from kerasrl.saving.weights import Store

Values = list[np.ndarray]  # of all of a model's weights


@dataclasses.dataclass(frozen=True)
class Record:
    """Scores are mean returns, and NaN where nothing is known."""

    step: int  # of the kept policy
    is_latest: bool
    score: float
    error: float  # its standard error
    latest_score: float
    episodes: int  # of each, in the play-off's final. With 0, the scores are those of training
    steps_spent: int  # on the play-off
    curve: list[list[float]]  # of training returns: (up to step, mean, standard error, episodes)
    rating: float  # the kept policy's training return
    env: str  # what that was earned on
    cost: list[float] | None = None  # under a limit: the mean and its standard error

    def __str__(self) -> str:
        which = "are the latest" if self.is_latest else f"are those of step {self.step:,}"
        if math.isnan(self.score):
            return (
                f"The weights {which}. There were no episodes to compare them with other snapshots."
            )
        score = f"{self.score:.4g}" + f" ± {self.error:.2g}" * math.isfinite(self.error)
        if not (self.is_latest or math.isnan(self.latest_score)):
            score += f", and the latest {self.latest_score:.4g}"
        where = (
            f"In an evaluation of {self.steps_spent:,} steps" if self.episodes else "In training"
        )
        cost = f" Their mean cost was {self.cost[0]:.4g}." if self.cost else ""
        return f"The weights {which}. {where} they scored {score}.{cost}"


class Kept:
    """A digest of the kept weights tells whether anyone has written others since."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._record: Record | None = None
        self._digest: str | None = None  # None once training has gone on
        self._aside: Values = []  # the latest, and from then on the kept. Empty if they are one

    @property
    def record(self) -> Record | None:
        """Of the weights that the model has now, if they are a kept policy."""
        is_in_place = self._digest and self._digest == digest(values_of(self._model))
        return self._record if is_in_place else None

    def place(self, kept: Values, record: Record) -> None:
        latest = values_of(self._model)
        self._record, self._digest, self._aside = record, digest(kept), []
        if digest(latest) != self._digest:
            self._assign(kept)
            self._aside = latest if are_finite(latest) else []

    def give_way(self) -> None:
        """Puts the latest weights back, before anything trains."""
        if self._digest is None:
            return
        if self.record is None:
            self._record, self._aside = None, []
        elif self._aside:
            latest, self._aside = self._aside, values_of(self._model)
            self._assign(latest)
        self._digest = None

    def take_earlier(self) -> tuple[Record | None, Values]:
        """What gave way. It has no weights of its own if it was the latest."""
        earlier, self._record, self._aside = (self._record, self._aside), None, []
        return earlier

    def get_state(self) -> State:
        if (record := self.record) is None:
            return {}
        return {"record": dataclasses.asdict(record), "digest": self._digest, "aside": self._aside}

    def set_state(self, state: State) -> None:
        self._record = Record(**state["record"]) if "record" in state else None
        self._digest, self._aside = state.get("digest"), state.get("aside", [])

    def save(self, store: Store) -> None:
        if state := self.get_state():
            text = json.dumps(state | {"aside": len(self._aside)})
            store["kept"] = np.frombuffer(text.encode(), np.uint8)
            for number, value in enumerate(self._aside):
                store[f"latest_{number}"] = value

    def load(self, store: Store) -> None:
        has_one = "kept" in store.keys()  # noqa: SIM118
        state = json.loads(np.asarray(store["kept"]).tobytes()) if has_one else {"aside": 0}
        latest = [np.array(store[f"latest_{number}"]) for number in range(state["aside"])]
        self.set_state(state | {"aside": latest})

    def _assign(self, values: Values) -> None:
        assign(self._model, values)
        self._model.optimizer.restart_averages()  # which Keras would put in their place


def values_of(model: keras.Model) -> Values:
    """Scalars too are arrays, or a checkpoint would lose their type."""
    return [np.asarray(value) for value in model.get_weights()]


def assign(model: keras.Model, values: Values) -> None:
    """Unlike `set_weights`, it leaves a partial rollout and the optimizers alone."""
    for weight, value in zip(model.weights, values, strict=True):
        weight.assign(value)


def digest(values: Values) -> str:
    found = hashlib.sha256()
    for value in values:
        found.update(value.tobytes())
    return found.hexdigest()


def are_finite(values: Values) -> bool:
    return all(np.isfinite(value).all() for value in values)
