"""Scores policies, and compares them over seeds."""
