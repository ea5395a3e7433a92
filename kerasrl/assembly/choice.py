"""What `auto` decided."""

from typing import NamedTuple

import keras

from kerasrl.base.types import State


class Choice(NamedTuple):
    algorithm: type[keras.Model]
    settings: State
    reason: str
