"""Many tasks, split into a part to tune on and a part to test on.

Only `running` and `__main__` import kerasrl, so that the peers can use the rest.
"""
