"""Which of the steps inside an n-step transition a batch carries, and what each counts for."""

import numpy as np

MOST_STEPS = 32


def chosen_steps(
    lengths: np.ndarray, n_step: int, gamma: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For transitions of these `lengths`: how far ahead each step is, and its discount, [..., K].

    Step k counts γᵏ, and padding nothing. More than `MOST_STEPS` are cut into that many runs. One
    step of each, drawn by its discount, counts for the whole run, which keeps the sum unbiased.
    """
    count, inside = min(n_step - 1, MOST_STEPS), lengths[..., None] - 1
    edges = np.minimum(np.arange(count + 1) * np.maximum(inside, count) // count, inside)
    before, last = edges[..., :-1], edges[..., 1:]
    totals = np.append(0.0, np.cumsum(gamma ** np.arange(1, lengths.max())))
    discount, ahead = totals[last] - totals[before], last
    if count < n_step - 1:
        drawn = np.searchsorted(totals, totals[before] + rng.random(last.shape) * discount)
        ahead = np.minimum(np.maximum(drawn, before + 1), last)
    return ahead, discount.astype(np.float32)
