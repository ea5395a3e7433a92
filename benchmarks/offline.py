"""Learning from logs and from earlier work, each beside its controls.

    python -m benchmarks.offline                      # every case on seeds 0 to 2
    python -m benchmarks.offline mixed-logs --seeds 10

Results are kept in benchmarks/results/offline, and a run that is there is not made again.
"""

import gymnasium as gym
import keras
import numpy as np

import kerasrl
from benchmarks import keeping
from benchmarks.everyday_envs import Fares, Inventory

EPISODES, UPDATES = 100, 10_000
EVALUATION_SEED = 10_000


def controller(observation):
    """Pumps in the energy that the upright pendulum has, then balances it."""
    cos, sin, speed = observation
    if cos > 0.9:
        torque = -10 * np.arctan2(sin, cos) - 2 * speed
    else:
        torque = np.copysign(1, speed) * (15 * (1 - cos) - speed**2 / 2)
    return np.clip([torque], -2, 2).astype(np.float32)


def swing(observation):
    """For MountainCarContinuous: pushes the way that the car is going."""
    return np.float32([1 if observation[1] > 0 else -1])


def flat_fare(observation):
    return np.float32([200])


def top_up(observation):
    """For Inventory: orders up to 120 units, whatever the day."""
    short = 120 - observation["stock"][0] - observation["arriving"][0]
    return int(np.clip(round(short / Inventory.PALLET), 0, 6))


def score(policy, env, episodes=50):
    return kerasrl.evaluate(policy, env, episodes, seed=EVALUATION_SEED).mean


def mixed_logs(policies, env, seed, episodes=EPISODES, **options):
    """Each policy plays an equal share of the episodes."""
    each = episodes // len(policies)
    parts = [
        kerasrl.collect(policy, env, each, seed=seed * episodes + place * each, **options)
        for place, policy in enumerate(policies)
    ]
    spaces = {name: vars(parts[0])[name] for name in ("observation_space", "action_space")}
    arrays = (
        {k: v for k, v in vars(p).items() if v is not None and k not in spaces} for p in parts
    )
    joined = keras.tree.map_structure(lambda *x: np.concatenate(x), *arrays)
    return kerasrl.data.Episodes(**joined, **spaces)


def from_mixed_logs(policies, env, kinds, seed, **settings):
    logs = mixed_logs(policies, env, seed)
    found = {"the best rule": score(policies[0], env), "the logs": logs.rewards.sum() / EPISODES}
    for kind in kinds:
        agent = kind(seed=seed, **settings)
        agent.fit(logs, steps_per_epoch=UPDATES, verbose=0)
        found[kind.__name__] = score(agent, env)
    return found


class Until(kerasrl.callbacks.Callback):
    """Scores the policy at intervals, and stops the fit once it reaches `aim`."""

    def __init__(self, env, interval, aim=np.inf, episodes=10):
        super().__init__()
        self.env, self.interval, self.aim, self.episodes = env, interval, aim, episodes
        self.scores, self.steps = [], np.inf

    def on_interval(self, steps):
        self.scores.append(score(self.model, self.env, self.episodes))
        if self.scores[-1] >= self.aim:
            self.steps, self.model.stop_training = steps, True


def steps_to_a_score(rule, env, aim, most, seed, episodes=20):
    """Infinite where SAC has not arrived after `most` steps."""
    logs, found = mixed_logs((rule, "random"), env, seed, episodes), {}
    for name in ("logs mixed in", "fill_replay", "no logs"):
        agent, until = kerasrl.SAC(env, seed=seed), Until(env, most // 40, aim, episodes=5)
        if name == "fill_replay":
            agent.fill_replay(logs)
        options = {"logs": logs} if name == "logs mixed in" else {}
        agent.fit(env, most, callbacks=[until], verbose=0, **options)
        found[name] = until.steps
    return found


def from_a_rule(rule, env, kind, steps, seed, **settings):
    """Scores on the same episodes: the clone's, and the heir's lowest and last."""
    clone = kerasrl.BC(seed=seed)
    clone.fit(kerasrl.collect(rule, env), steps_per_epoch=3000, verbose=0)
    until = Until(env, steps // 20, episodes=20)
    heir = kind(seed=seed, **settings).warm_start(clone)
    heir.fit(env, steps, callbacks=[until], verbose=0)
    return {"clone": score(clone, env, 20), "lowest": min(until.scores), "last": until.scores[-1]}


def ranking(seed, gamma=0.95):
    """Pendulum's controller at four strengths: the estimate, and the true discounted return."""
    logs, found = mixed_logs((controller, "random"), "Pendulum-v1", seed, random_share=0.3), {}

    class Discounted(gym.Wrapper):
        def reset(self, **options):
            self.weight = 1 / gamma
            return self.env.reset(**options)

        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            self.weight *= gamma
            return observation, self.weight * reward, *rest

    for strength in (1.0, 0.5, 0.0, -1.0):

        def policy(observation, strength=strength):
            return strength * controller(observation)

        truth = kerasrl.evaluate(policy, Discounted(gym.make("Pendulum-v1")), 100, seed=seed).mean
        estimate = kerasrl.estimate_return(policy, logs, gamma=gamma, seed=seed)
        found |= {f"×{strength:g} estimated": estimate, f"×{strength:g} true": truth}
    return found


CASES = {
    "IQL-Pendulum": (
        from_mixed_logs,
        *((controller, "random"), "Pendulum-v1", (kerasrl.BC, kerasrl.TD3BC, kerasrl.IQL)),
    ),
    "IQL-Inventory": (
        from_mixed_logs,
        *((Inventory.rule, top_up, top_up, "random"), Inventory, (kerasrl.BC, kerasrl.IQL)),
    ),
    "mixed-logs": (steps_to_a_score, swing, "MountainCarContinuous-v0", 85, 10_000),
    **{
        f"warm-{kind.__name__}-{env.__name__}": (from_a_rule, rule, env, kind, steps)
        for kind, steps in ((kerasrl.PPO, 100_000), (kerasrl.SAC, 10_000))
        for rule, env in ((flat_fare, Fares), (top_up, Inventory))
    },
    "ranking": (ranking,),
}

if __name__ == "__main__":
    keeping.main("offline", CASES, __doc__)
