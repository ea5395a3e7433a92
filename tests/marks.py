"""Divides the cases of one test between `make test` and `make test-more`."""

import pytest


def slow_except(cases, fast, *, spread=False):
    """Parameters for a test. Only those in `fast` run in `make test`.

    A case is one argument, or with `spread` a tuple of several.
    """
    cases = list(cases)
    assert all(case in cases for case in fast), "A fast case must be one of the cases."
    return [
        pytest.param(*(case if spread else [case]), marks=() if case in fast else pytest.mark.slow)
        for case in cases
    ]
