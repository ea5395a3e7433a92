"""The default optimizer of small networks, at the path that saved files name."""

from kerasrl.learning.flat_adam import FlatAdam

__all__ = ["FlatAdam"]
