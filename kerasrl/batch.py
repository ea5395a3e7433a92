"""What `train_step` is given."""

from kerasrl.ops.batch import Batch

__all__ = ["Batch"]
