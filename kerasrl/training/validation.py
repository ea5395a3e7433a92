"""Evaluates at each epoch's end, for `validation_data`."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import keras
import numpy as np

from kerasrl.base.settings import whole_number
from kerasrl.base.stopwatch import Stopwatch
from kerasrl.callbacks.base import Callbacks
from kerasrl.callbacks.stock import monitoring
from kerasrl.envs.adapters import opponents
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.labelled_rows import RowCopies
from kerasrl.envs.adapters.opening import Source
from kerasrl.policies.traced import TracedPolicy
from kerasrl.rollouts.playing import Trial, score
from kerasrl.training.loop import Loop


class Validation(keras.callbacks.Callback):
    """Adds `val_` figures to the logs. Every epoch plays the same seeds, so they compare fairly."""

    def __init__(
        self,
        data: Source | Mapping[str, Source],
        episodes: int,
        info_keys: Sequence[str],
        opponent: opponents.Opponent,
    ) -> None:
        super().__init__()
        self._envs = dict(data) if isinstance(data, Mapping) else {"": data}
        if not self._envs:
            raise ValueError("`validation_data` is an empty dict. Name at least one env in it.")
        self._trial = Trial(whole_number(episodes, "validation_episodes"), info_keys=info_keys)
        self._copies: dict[str, Copies] = {}
        self._opponent = opponent

    @contextlib.contextmanager
    def opened(
        self,
        open: Callable[[Source], contextlib.AbstractContextManager[Copies]],
        policy: TracedPolicy,
        loop: Loop,
        stopwatch: Stopwatch,
    ) -> Iterator[None]:
        self._policy, self._loop, self._stopwatch = policy, loop, stopwatch
        with contextlib.ExitStack() as stack:
            with stopwatch.paused():
                self._copies = {k: stack.enter_context(open(e)) for k, e in self._envs.items()}
            for copies in self._copies.values():
                opponents.seat(self._opponent, copies)
            self._require_table_for_hit_rate(loop.callbacks)
            yield

    def _require_table_for_hit_rate(self, callbacks: Callbacks) -> None:
        has_table = any(isinstance(copies, RowCopies) for copies in self._copies.values())
        followed = any(callback.monitor == "val_hit_rate" for callback in monitoring(callbacks))
        if followed and not has_table and "hit_rate" not in self._trial.info_keys:
            raise ValueError(
                "'val_hit_rate' is logged only if `validation_data` is a `LabelledRows` with no "
                "wrapper around it. Pass one, or monitor 'val_return'."
            )

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        if self._loop.diverged:
            logs["val_return"] = math.nan
            return
        with self._stopwatch.paused():
            for callback in self._loop.callbacks:
                callback.on_test_begin({})
            means = _means(results := self._play())
            for callback in self._loop.callbacks:
                callback.on_test_end(dict(means))
        self._loop.stop_if_interrupted()
        logs.update({f"val_{key}": value for key, value in means.items()})
        for name, figures in results.items():
            if name and any(f"{name}_{key}" in means for key in figures):  # as a member's name can
                name = f"env_{name}"
            logs.update({f"val_{name}_{key}": v for key, v in figures.items() if name != ""})

    def _play(self) -> dict[str, dict[str, float]]:
        interrupt = self._loop.interrupt
        check = interrupt.raise_if_requested
        interrupt.is_waiting = True
        try:
            return {k: score(self._policy, c, self._trial, check) for k, c in self._copies.items()}
        except KeyboardInterrupt:
            interrupt.requested = True  # the loop raises it, once the callbacks are done
            return {}
        finally:
            interrupt.is_waiting = False


def _means(results: dict[str, dict[str, float]]) -> dict[str, float]:
    keys = dict.fromkeys(key for figures in results.values() for key in figures)
    return {key: float(np.mean([r[key] for r in results.values() if key in r])) for key in keys}
