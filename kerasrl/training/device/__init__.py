"""The fit loop for a tensor env, where collecting, storing and updating share one graph."""
