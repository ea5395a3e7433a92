"""Ends a fit with the best policy that it had."""

import contextlib

from kerasrl.base.settings import Settings, setting, warn_unused
from kerasrl.callbacks.base import Callback, Run


class _PlayOffShare(Settings):
    share: float = setting(0.0, "", low=0, high=0.5)


class KeepBest(Callback):
    """Leaves the agent with the best policy of the fit. Further training resumes from the latest.

    Snapshots are rated by the training episodes around them. In the fit's last steps, the most
    promising play the training env as `act` would. One replaces the latest weights only if it is
    significantly better. The setting `keep_best=True` makes this a default callback.

    Args:
        share: The largest fraction of the fit's steps that this evaluation may take. With 0, or
            where too few episodes fit into it, the training returns decide.
    """

    def __init__(self, share: float = 0.08) -> None:
        super().__init__()
        self.share = _PlayOffShare(share).share

    def attached(self, run: Run) -> contextlib.AbstractContextManager[object]:
        self._is_given = self in run.callbacks
        self._yields = any(getattr(each, "restore_best_weights", False) for each in run.callbacks)
        if self._is_given and not run.takes_steps:
            warn_unused("KeepBest", "this fit takes no env steps")
        if not self._yields:
            run.play_off_share = self.share
        return contextlib.nullcontext()

    def on_train_begin(self, logs: object = None) -> None:
        if self._yields and (self._is_given or "keep_best" in self.model.config.chosen()):
            name = "KeepBest" if self._is_given else "keep_best"
            warn_unused(name, "`restore_best_weights` chooses the weights")
