"""Keras metrics for models that score rows of tabular data."""

from kerasrl.data.hit_rate import HitRate

__all__ = ["HitRate"]
