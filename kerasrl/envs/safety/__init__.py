"""Looks ahead before each step, and replaces an action that leads somewhere unsafe."""
