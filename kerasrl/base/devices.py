"""Where an agent's weights are, and manners toward a GPU."""

import contextlib
import functools
import os
import shutil
import warnings

import keras
import tensorflow as tf

from kerasrl.base import startup


@functools.cache
def prepare() -> None:
    """Called as late as possible, since listing the GPUs fixes which of them are visible."""
    gpus, config = tf.config.list_physical_devices("GPU"), tf.config
    is_set_up = any(
        config.get_logical_device_configuration(gpu)
        or config.experimental.get_memory_growth(gpu) is not None
        for gpu in gpus
    )
    if is_set_up and startup.chose_growth:
        os.environ.pop(startup.GROWTH, None)
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not gpus and not is_hidden and shutil.which("nvidia-smi"):
        warnings.warn(
            "This machine has an NVIDIA driver, but TensorFlow cannot use a GPU, so it trains on "
            "the CPU. Install kerasrl's `cuda` extra for the libraries, and run `kerasrl check`. "
            "To choose the CPU, set CUDA_VISIBLE_DEVICES=-1.",
            stacklevel=1,
        )


def of(model: keras.Model) -> list[str]:
    """Those that hold the weights of a built model, such as "GPU:0"."""
    copies = model.distribute_strategy.experimental_local_results(model.weights[0].value)
    specs = (tf.DeviceSpec.from_string(copy.device) for copy in copies)
    return [f"{spec.device_type}:{spec.device_index}" for spec in specs]


def beside_weights(model: keras.Model) -> contextlib.AbstractContextManager[object]:
    """XLA reads only variables of the device that it runs on. A strategy places its own."""
    if not model.weights or is_mirrored(model.distribute_strategy):
        return contextlib.nullcontext()
    return tf.device(of(model)[0])


def is_mirrored(strategy: tf.distribute.Strategy) -> bool:
    """Whether its variables can be written only within `strategy.run`, even on one device."""
    return strategy.num_replicas_in_sync > 1 or isinstance(strategy, tf.distribute.MirroredStrategy)
