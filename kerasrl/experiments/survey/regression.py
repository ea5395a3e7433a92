"""How much of some quantities can be predicted, from rows that the fit did not see."""

import numpy as np

_WAVES = 128


def standardized(values: np.ndarray) -> np.ndarray:
    """[N, K] in float32, without the columns that are constant."""
    values = values - values[0]  # first, so that a large offset loses nothing
    deviation = values.std(0)
    varies = deviation > 1e-12
    return ((values - values.mean(0))[:, varies] / deviation[varies]).astype(np.float32)


def products(
    left: np.ndarray, right: np.ndarray, rng: np.random.Generator, most: int = 1500
) -> np.ndarray:
    """Of each column of `left` with each of `right`, or a sample where those are too many."""
    count = right.shape[1]
    ours, theirs = np.divmod(rng.permutation(left.shape[1] * count)[:most], max(count, 1))
    return left[:, ours] * right[:, theirs]


def nonlinear(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Standardised values, their products, and ramps along single values and random directions."""
    count = values.shape[1]
    directions = rng.standard_normal((count, _WAVES)) * (rng.random((count, _WAVES)) * count < 3)
    ramps = np.maximum(values @ directions + rng.standard_normal(_WAVES), 0).astype(np.float32)
    return np.hstack([values, products(values, values, rng), ramps])


def unexplained(
    terms: np.ndarray, targets: np.ndarray, is_held_out: np.ndarray, most_terms: int = 24
) -> np.ndarray:
    """Each target's squared errors on the held-out rows, [H, K].

    Terms are added one at a time, the most useful first, so many idle ones do little harm. The
    number is the best for the held-out rows.
    """
    fitted = ~is_held_out
    terms, errors = (each - each[fitted].mean(0) for each in (terms, targets))
    sizes = np.linalg.norm(terms[fitted], axis=0)
    terms = terms[:, sizes > 1e-6] / sizes[sizes > 1e-6]
    best, basis, seen = errors[is_held_out] ** 2, list[np.ndarray](), terms[fitted]
    for _ in range(min(most_terms, terms.shape[1], len(seen) // 4)):
        new = terms[:, np.abs(seen.T @ errors[fitted]).argmax(0)]  # [N, K]: one for each target
        for earlier in basis:
            new = new - earlier * (earlier[fitted] * new[fitted]).sum(0)
        size = np.linalg.norm(new[fitted], axis=0)
        basis.append(new := new / np.where(size > 1e-4, size, np.inf))
        errors = errors - new * (new[fitted] * errors[fitted]).sum(0)
        now = errors[is_held_out] ** 2
        best = np.where(now.mean(0) < best.mean(0), now, best)
    return best
