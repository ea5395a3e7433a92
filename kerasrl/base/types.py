"""The shapes of the data that passes between the parts."""

from collections.abc import Hashable, Mapping
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import tensorflow as tf

Tensors: TypeAlias = dict[str, tf.Tensor]  # named columns, each [B, ...]
Nest: TypeAlias = "tf.Tensor | np.ndarray | Mapping[Hashable, Nest] | tuple[Nest, ...]"
Observation: TypeAlias = Nest  # prepared: float32 [B, ...], nested as its space is
Mask: TypeAlias = "tf.Tensor | None"  # [B, D], true where an option is legal
Scalar: TypeAlias = "tf.Tensor | float"

# Figures by name. A pair is (value, 1 if it was measured in this update and otherwise 0).
Logs: TypeAlias = "dict[str, Scalar | tuple[Scalar, Scalar]]"
Mode: TypeAlias = Literal["best", "explore", "random"]
State: TypeAlias = dict[str, Any]  # plain values and arrays, nested in lists and dicts


class Resumable(Protocol):
    """What a checkpoint can hold."""

    def get_state(self) -> State: ...
    def set_state(self, state: State) -> None: ...
