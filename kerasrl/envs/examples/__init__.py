"""Small tasks to try an agent on."""
