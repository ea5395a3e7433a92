"""The algorithms that teams learn by."""
