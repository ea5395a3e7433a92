"""The settings of `fit(..., workers=...)`."""

from kerasrl.base.settings import Settings, setting


class Workers(Settings):
    """Ray processes that each step `num_envs` copies of the env."""

    count: int = setting(1, "How many.", low=1, high=10_000)
    send_every: int = setting(32, "The most steps of each copy in one message.", low=1)
    queue: int = setting(2, "Off-policy: the messages that a worker may be ahead by.", low=1)
    cpus: float = setting(0.0, "Reserved for each. With 0, any number can start.", low=0)
    restarts: int = setting(
        3, "Deaths in a row, with nothing sent, that a worker is allowed.", low=0
    )
