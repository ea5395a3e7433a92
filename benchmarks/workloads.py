"""Times one library on one workload, a lap at a time. `speed.py` runs this."""

import json
import resource
import sys
import time
from dataclasses import dataclass, replace

PEERS = ("stable_baselines3", "sbx")


@dataclass(frozen=True)
class Workload:
    algorithm: str
    env: str
    hidden_units: tuple[int, ...]
    batch_size: int
    lap: int  # steps timed at a go; the first lap is a warm-up
    train_freq: int = 1
    num_envs: int = 1
    rollout_steps: int = 0  # on-policy only, like `n_epochs`
    n_epochs: int = 0
    peers: tuple[str, ...] = PEERS  # those that offer it
    prioritized: bool = False
    form: str = "copies"  # or "vector" for Gymnasium's native one, or "tensor"


LEARNING_STARTS = 256
LAPS = 6
FIRST_FIVE = {
    "sac-wide": Workload("SAC", "Pendulum-v1", (256, 256), 256, 60),
    "td3-wide": Workload("TD3", "Pendulum-v1", (256, 256), 256, 100),
    "sac-small": Workload("SAC", "Pendulum-v1", (64, 64), 64, 150),
    "dqn": Workload("DQN", "CartPole-v1", (64, 64), 64, 800, train_freq=4),
    "ppo": Workload(
        "PPO", "CartPole-v1", (64, 64), 64, 2048, num_envs=8, rollout_steps=256, n_epochs=10
    ),
}
FEW = Workload(
    "PPO", "CartPole-v1", (64, 64), 512, 2**19, num_envs=16, rollout_steps=128, n_epochs=4
)
MANY = replace(FEW, batch_size=8192, num_envs=1024, rollout_steps=32)
IN_GRAPH = {"form": "tensor", "peers": ("rejax",)}
WORKLOADS = FIRST_FIVE | {
    "tensor-ppo-16": replace(FEW, **IN_GRAPH),
    "tensor-ppo-1024": replace(MANY, **IN_GRAPH),
    "tensor-sac-16": Workload("SAC", "Pendulum-v1", (64, 64), 256, 1024, num_envs=16, **IN_GRAPH),
    "vector-ppo-1024": replace(MANY, form="vector", lap=2**16),
    "a2c": Workload("A2C", "CartPole-v1", (64, 64), 0, 500, rollout_steps=5, peers=PEERS[:1]),
    "dqn-atari": Workload("DQN", "ALE/Pong-v5", (), 32, 40, train_freq=4),
    "ppo-cheetah": Workload(
        "PPO", "HalfCheetah-v5", (64, 64), 64, 2048, rollout_steps=2048, n_epochs=10
    ),
    "dqn-prioritized": replace(FIRST_FIVE["dqn"], prioritized=True, peers=()),
}


class Stopwatch:
    """Counts steps from inside the envs, so that every library is timed in the same way.

    A tensor env has no inside, so there it counts after each whole fit.
    It reports after the first update and after each lap, then waits for a line on stdin.
    """

    def __init__(self, work: Workload) -> None:
        self.work, self.steps = work, 0
        first_update = work.rollout_steps * work.num_envs or LEARNING_STARTS + work.train_freq
        if work.form == "tensor":
            first_update = -(-first_update // work.num_envs) * work.num_envs
        self.next_report = first_update + (work.form != "tensor")
        self.total_steps = first_update + (LAPS + 2) * work.lap
        self.start = time.perf_counter()

    def tick(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps >= self.next_report:
            seconds = time.perf_counter() - self.start
            megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(json.dumps({"seconds": seconds, "megabytes": megabytes}), flush=True)
            if not sys.stdin.readline():
                sys.exit()
            self.next_report += self.work.lap
            self.start = time.perf_counter()

    def make_env(self):
        import gymnasium as gym

        tick = self.tick

        class Timed(gym.Wrapper):
            def step(self, action):
                tick()
                return self.env.step(action)

        if not self.work.env.startswith("ALE/"):
            return Timed(gym.make(self.work.env))
        frames = gym.wrappers.AtariPreprocessing(gym.make(f"ale_py:{self.work.env}", frameskip=1))
        return Timed(gym.wrappers.FrameStackObservation(frames, 4))

    def make_vector_env(self):
        import gymnasium as gym

        tick, work = self.tick, self.work

        class Timed(gym.vector.VectorWrapper):
            def step(self, actions):
                tick(work.num_envs)
                return self.env.step(actions)

        return Timed(gym.make_vec(work.env, work.num_envs, vectorization_mode="vector_entry_point"))


def shared_settings(work: Workload) -> dict:
    """Settings that every library names alike."""
    if work.algorithm == "A2C":
        return {"seed": 0}
    if work.rollout_steps:
        return {"seed": 0, "batch_size": work.batch_size, "n_epochs": work.n_epochs}
    return {
        "seed": 0,
        "batch_size": work.batch_size,
        "learning_starts": LEARNING_STARTS,
        "train_freq": work.train_freq,
        "gradient_steps": 1,
        "buffer_size": 20_000,
    }


def make_agent(work: Workload):
    import kerasrl

    settings = shared_settings(work) | {"hidden_units": work.hidden_units}
    settings |= {"normalize_observations": False, "normalize_rewards": False}  # as the peers
    if work.rollout_steps:
        settings["rollout_steps"] = work.rollout_steps
    if work.algorithm == "SAC":  # as the peers have it
        settings |= {"body": "plain", "n_step": 1, "policy_delay": 1, "pessimism": 1.0}
    if work.algorithm == "DQN":  # the peers' plain DQN
        settings |= {
            "double": False,
            "dueling": False,
            "body": "plain",
            "gap_scale": 1.0,
            "n_step": 1,
            "tau": 1.0,
            "target_update_interval": 10_000 // work.train_freq,
            "prioritized": work.prioritized,
        }
    return getattr(kerasrl, work.algorithm)(**settings)


def run_kerasrl(work: Workload) -> None:
    import kerasrl

    agent, watch = make_agent(work), Stopwatch(work)
    if work.form == "tensor":  # each lap is a whole fit
        env = getattr(kerasrl.envs, f"Tensor{work.env.split('-')[0]}")
        while True:
            steps = watch.next_report - watch.steps
            agent.fit(env, steps, num_envs=work.num_envs, verbose=0)
            watch.tick(steps)
    env = watch.make_vector_env if work.form == "vector" else watch.make_env
    steps, epochs = watch.total_steps, None if work.form == "copies" else 1
    if work.form == "vector":  # a step that a copy spends on its reset is not counted by `fit`
        steps *= 2
    agent.fit(env, steps, epochs=epochs, num_envs=work.num_envs, verbose=0)


def run_rejax(work: Workload) -> None:
    """A whole lap is one compiled call, and nothing is logged or evaluated."""
    import jax
    import rejax

    watch, size = Stopwatch(work), work.num_envs * (work.rollout_steps or 1)
    if work.rollout_steps:
        settings = {
            "num_steps": work.rollout_steps,
            "num_epochs": work.n_epochs,
            "num_minibatches": size // work.batch_size,
            "agent_kwargs": {"activation": "tanh", "hidden_layer_sizes": work.hidden_units},
        }
    else:
        settings = {
            "num_epochs": work.num_envs // work.train_freq,
            "batch_size": work.batch_size,
            "fill_buffer": LEARNING_STARTS,
            "buffer_size": 20_000,
            "hidden_layer_sizes": work.hidden_units,
        }
    agent = getattr(rejax, work.algorithm).create(env=work.env, num_envs=work.num_envs, **settings)

    @jax.jit
    def train(state, rounds):
        return jax.lax.fori_loop(0, rounds, lambda _, old: agent.train_iteration(old), state)

    state = agent.init_state(jax.random.PRNGKey(0))
    while watch.steps < watch.total_steps:
        rounds = (watch.next_report - watch.steps) // size
        state = jax.block_until_ready(train(state, rounds))
        watch.tick(rounds * size)


def run_peer(work: Workload, name: str) -> None:
    import importlib

    from stable_baselines3.common.vec_env import DummyVecEnv

    library = importlib.import_module(name)
    settings = shared_settings(work) | {"policy_kwargs": {"net_arch": list(work.hidden_units)}}
    if not work.hidden_units:
        del settings["policy_kwargs"]  # their CNNs end in 512 units, as ours does
    if work.rollout_steps:
        settings["n_steps"] = work.rollout_steps
    watch = Stopwatch(work)
    env = DummyVecEnv([watch.make_env] * work.num_envs)
    policy = "CnnPolicy" if work.env.startswith("ALE/") else "MlpPolicy"
    getattr(library, work.algorithm)(policy, env, **settings).learn(watch.total_steps)


if __name__ == "__main__":
    library, workload = sys.argv[1], WORKLOADS[sys.argv[2]]
    if library == "kerasrl":
        run_kerasrl(workload)
    elif library == "rejax":
        run_rejax(workload)
    else:
        run_peer(workload, library)
