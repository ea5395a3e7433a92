"""TensorBoard curves against env steps."""

import math
import os

import keras
import tensorflow as tf

from kerasrl.saving.files import PathLike


class TensorBoard(keras.callbacks.Callback):
    """Logs each epoch's metrics against env steps, or against updates for a fit without an env.

    Keras's own counts epochs, so runs of different lengths do not line up there.

    Args:
        log_dir: The directory of this run. A further or resumed fit extends its curves.
    """

    def __init__(self, log_dir: PathLike = "logs") -> None:
        super().__init__()
        self.log_dir = os.path.expanduser(log_dir)

    def on_train_begin(self, logs: object = None) -> None:
        self._writer = tf.summary.create_file_writer(self.log_dir)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        axis = next((name for name in ("steps", "updates") if name in logs), None)
        with self._writer.as_default(step=int(logs[axis]) if axis else epoch):
            for name, value in logs.items():
                if name != axis and not math.isnan(value):
                    tf.summary.scalar(name, value)
        self._writer.flush()

    def on_train_end(self, logs: object = None) -> None:
        self._writer.close()
