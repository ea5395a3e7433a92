"""Toy envs. Subprocesses import them, so only `games` and `tensor` may import TensorFlow."""
