"""Opens each kind of env as `Copies` that step together."""
