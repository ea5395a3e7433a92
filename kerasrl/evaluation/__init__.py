"""Scores and records any kind of policy."""
