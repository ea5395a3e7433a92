"""What a run's episodes and rewards show of how it went, for `Diagnostics`."""
