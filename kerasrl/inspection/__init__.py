"""What an agent tells of itself: its values, probabilities and networks."""
