"""Settings that algorithms of several families have."""

from kerasrl.base.settings import setting


def delay_setting() -> int:
    return setting(1, "Critic updates per actor update.", low=1)


def gumbel_setting() -> float:
    return setting(1.0, "Softens the gradient of sampled choices.", above=0, needs="choices")
