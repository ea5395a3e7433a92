"""Ways around TensorFlow's costs per call. Each is tried once, and gives way to the plain one."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from kerasrl.base import internals


def probe(check: Callable[[], object]) -> Callable[[], bool]:
    """Whether `check` gives something true, and does not raise, with this TensorFlow."""

    @functools.cache
    def works() -> bool:
        try:
            with tf.init_scope():
                return bool(check())
        except Exception:
            return False

    return works


@probe
def calls_flat() -> bool:
    weight = tf.Variable(3.0)
    function = tf.function(lambda a, b: [a - weight, b], autograph=False)
    traced = function.get_concrete_function(tf.TensorSpec([]), tf.TensorSpec([]))
    call = internals.unchecked(traced, traced.captured_inputs)
    return [float(each) for each in call(tf.constant(5.0), tf.constant(7.0))] == [2, 7]


@probe
def shares_memory() -> bool:
    array = aligned_zeros(3)
    array[:] = 1, 2, 3
    return np.array_equal(np.asarray(memoryview(_borrowed(array) * 2)), [2, 4, 6])


def as_tensor(array: np.ndarray) -> tf.Tensor:
    """Of `aligned_zeros`, which must stay as it is while the tensor is in use."""
    return _borrowed(array) if shares_memory() else tf.constant(array)


def as_array(tensor: tf.Tensor) -> np.ndarray:
    return np.asarray(memoryview(tensor)) if shares_memory() else tensor.numpy()


def aligned_zeros(size: int) -> np.ndarray:
    """TensorFlow can use memory in place only if it starts at a multiple of 64 bytes."""
    spare = np.zeros(size + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:size]


def _borrowed(array: np.ndarray) -> tf.Tensor:
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
