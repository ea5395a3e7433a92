"""Rules for the test tasks that others wrote. Whoever tunes should not read this file."""

import functools

import gymnasium as gym
import numpy as np
import scipy.stats


def umbrella(observation: np.ndarray) -> int:
    return int(observation[0])


def catch(board: np.ndarray) -> int:
    return 1 + int(np.sign(board[:-1].sum(0).argmax() - board[-1].argmax()))


@functools.cache
def _lake_moves() -> np.ndarray:
    """By value iteration, with a slight discount that stands for the time limit."""
    moves, values = gym.make("FrozenLake-v1").unwrapped.P, np.zeros(16)
    table = np.zeros((16, 4, 16))
    for state, action in np.ndindex(16, 4):
        for chance, reached, *_ in moves[state][action]:
            table[state, action, reached] += chance
    for _ in range(500):
        values[15] = 1
        q = 0.99 * table @ values
        values = q.max(1)
    return q.argmax(1)


def frozen_lake(observation: int) -> int:
    return int(_lake_moves()[observation])


def online_knapsack() -> gym.Env:
    """With one catalogue. The env would draw a new one for each copy, before it has a seed."""
    from or_gymnasium import OnlineKnapsackEnv

    env = OnlineKnapsackEnv.__new__(OnlineKnapsackEnv)
    env.np_random = np.random.default_rng(0)
    env.__init__()
    return env


@functools.cache
def _least_density() -> float:
    env = online_knapsack()
    density = env.item_values / env.item_weights
    order = np.argsort(-density)
    offered = env.step_limit * (env.item_probs * env.item_weights)[order].cumsum()
    return density[order][np.searchsorted(offered, env.max_weight)]


def dense_items(observation: dict) -> int:
    """Takes items above the value per weight at which those to be offered would fill the sack."""
    *_, weight, value = observation["state"]
    return int(observation["action_mask"][1] and value / weight >= _least_density())


def sum_of_squares(observation: np.ndarray) -> int:
    """Packs so that the counts of open bins at each level have the least sum of squares."""
    *counts, size = map(int, observation)

    def growth(level: int) -> int:
        opened = 2 * counts[level + size] + 1 if level + size < len(counts) else 0
        return opened + (1 - 2 * counts[level] if level else 0)

    levels = [level for level in range(len(counts) - size + 1) if counts[level] or not level]
    return min(reversed(levels), key=growth)


@functools.cache
def _best_order(price: float, cost: float, holding: float, penalty: float, mean: float) -> int:
    orders = np.arange(400)
    left = np.append(0, scipy.stats.poisson.cdf(orders[:-1], mean).cumsum())  # on average
    return int(((price + penalty) * (orders - left) - (cost * orders + holding) * left).argmax())


def newsvendor(observation: np.ndarray) -> np.ndarray:
    """The best standing order. The env charges what is left times the cost of the new order."""
    return np.float32([_best_order(*map(float, observation[:5]))])
