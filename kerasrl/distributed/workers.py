"""The settings of `fit(..., workers=...)`."""

from kerasrl.base.settings import Settings, setting


class Workers(Settings):
    """Ray processes that each step `num_envs` parallel envs."""

    count: int = setting(1, "The number of workers.", low=1, high=10_000)
    send_every: int = setting(32, "The most steps per parallel env in one message.", low=1)
    queue: int = setting(2, "Off-policy: the messages that a worker may be ahead by.", low=1)
    cpus: float = setting(
        0.0, "CPUs reserved for each worker. With 0, any number can start.", low=0
    )
    restarts: int = setting(
        3, "How many times in a row a worker may die without sending a step.", low=0
    )
