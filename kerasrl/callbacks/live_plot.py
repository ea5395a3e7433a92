"""Learning curves that are redrawn in place during `fit`."""

import contextlib
import io
import json
import math
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import keras

from kerasrl.base.extras import require
from kerasrl.base.settings import refuse_unknown
from kerasrl.envs.adapters.metric_names import BASELINE
from kerasrl.saving import files

_SECONDS_BETWEEN_DRAWS = 1.0
_NOTE = "kerasrl points"  # in the PNG file, for a run that goes on
Point = tuple[float, Mapping[str, float]]


class LivePlot(keras.callbacks.Callback):
    """Plots logged metrics in one notebook output, with a point for each epoch.

    A further or resumed fit extends the curves.

    Args:
        metrics: The logged metrics, one panel each, with any `val_` version drawn too.
            By default "return", or without an env "loss".
        path: A PNG file to keep up to date as well, for a run outside a notebook.
    """

    def __init__(
        self, metrics: str | Sequence[str] | None = None, path: files.PathLike | None = None
    ) -> None:
        super().__init__()
        self._metrics = [metrics] if isinstance(metrics, str) else list(metrics or ())
        self._path, self._figures = path, require("matplotlib.figure", "notebooks")
        self._display = require("IPython.display", "notebooks")
        self._points: list[Point] = []

    def on_train_begin(self, logs: object = None) -> None:
        self._has_begun = False
        self._drawn_at, self._is_stale, self._output = -math.inf, False, None
        if hasattr(require("IPython", "notebooks").get_ipython(), "kernel"):
            self._output = self._display.display(self._display.Pretty(""), display_id=True)
        elif self._path is None:
            warnings.warn(
                "`LivePlot` has nowhere to draw outside a notebook. Give it a `path`.", stacklevel=2
            )

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        if not self._has_begun:  # no sooner: `BackupAndRestore` acts as the fit begins
            self._points, self._has_begun = self._earlier(epoch), True

    def _earlier(self, epoch: int) -> list[Point]:
        """The run's points so far. A `Checkpoint` has put them in the History."""
        history, steps = self.model.history.history, self.model.progress.steps
        if "steps" in history:
            epochs = [dict(zip(history, row)) for row in zip(*history.values())]  # noqa: B905
            return [(logs["steps"], logs) for logs in epochs]
        points = self._points or self._in_file()
        past = [(x, logs) for x, logs in points if x <= (steps if "steps" in logs else epoch)]
        return past if epoch or len(past) == len(points) else []

    def _in_file(self) -> list[Point]:
        with (
            contextlib.suppress(OSError),
            require("PIL.Image", "notebooks").open(Path(self._path or "").expanduser()) as picture,
        ):
            return json.loads(picture.info.get(_NOTE, "[]"))
        return []

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        self._points.append((logs.get("steps", epoch + 1), dict(logs)))
        self._is_stale = True
        if time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_DRAWS:
            self._draw()

    def on_train_end(self, logs: object = None) -> None:
        if self._is_stale:
            self._draw()
        try:  # not sooner, since an env may report a figure late, and not fatally
            for _, last in self._points[-1:]:
                refuse_unknown(self._metrics, last, "This run", "figure")
        except TypeError as error:
            warnings.warn(f"`LivePlot` left a panel empty. {error}", stacklevel=2)

    def _draw(self) -> None:
        last = self._points[-1][1]
        metrics = self._metrics or ["return" if "return" in last else "loss"]
        figure = self._figures.Figure((4.5 * len(metrics), 3), layout="constrained")
        for ax, metric in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics):  # noqa: B905
            names = {metric: "training", f"val_{metric}": "validation"}
            names |= {BASELINE: "baseline"} if metric in ("return", "val_return") else {}
            names = {name: label for name, label in names.items() if name in last}
            for name in names:
                points = [(x, logs.get(name, math.nan)) for x, logs in self._points]
                style = {"linestyle": "--"} if name == BASELINE else {"marker": "."}
                ax.plot(*zip(*points, strict=True), **style)
            ax.set_xlabel("steps" if "steps" in last else "epoch")
            ax.set_ylabel(metric, parse_math=False)
            if len(names) > 1:
                ax.legend(list(names.values()))
        drawn = {"steps", BASELINE, *metrics, *(f"val_{metric}" for metric in metrics)}
        kept = [(x, {k: logs[k] for k in logs if k in drawn}) for x, logs in self._points]
        note = {_NOTE: json.dumps(kept, default=float)}
        figure.savefig(picture := io.BytesIO(), format="png", metadata=note)
        if self._output is not None:
            self._output.update(self._display.Image(picture.getvalue()))
        if self._path is not None:
            with files.replacing(self._path) as draft:
                draft.write_bytes(picture.getvalue())
        self._drawn_at, self._is_stale = time.monotonic(), False
