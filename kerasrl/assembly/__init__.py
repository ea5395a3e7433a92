"""Settles an agent's settings, and builds its networks and parts from them."""
