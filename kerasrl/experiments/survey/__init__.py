"""What `auto` finds out about an env by playing it at random."""
