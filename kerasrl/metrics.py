"""Keras metrics for scorers."""

from kerasrl.data.hit_rate import HitRate

__all__ = ["HitRate"]
