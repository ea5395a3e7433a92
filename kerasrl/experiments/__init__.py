"""Chooses an agent for an env, and compares candidates over seeds."""
