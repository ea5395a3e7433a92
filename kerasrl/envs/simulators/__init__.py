"""Envs in processes of their own, which may be slow, crash or hang."""
