"""From stored rows to new weights."""
