"""Adapters and wrappers for PettingZoo envs."""
