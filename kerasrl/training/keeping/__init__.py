"""Finds the best policy of a fit, for `KeepBest`."""
