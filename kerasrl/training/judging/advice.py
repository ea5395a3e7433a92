"""What to try, of the settings that an agent has and does not use yet."""

from collections.abc import Collection

from kerasrl.config import Config
from kerasrl.exploration import HeldEpsilonGreedy, HeldGaussian, HeldSampling
from kerasrl.options import Recurrent
from kerasrl.replay.relabelling import ACHIEVED, DESIRED
from kerasrl.spaces.task import Task

_MOST = 3


def advice(
    remedies: str, config: Config, task: Task, refused: Collection[str], longest_episode: int
) -> str:
    """A sentence with the first few `remedies` that apply. The agent has `refused` some options."""
    values = config.values()
    idle = {name for _, names in config.unused() for name in names.split()}
    offered = config.docs().keys() - idle - set(refused)

    def is_off(name: str) -> bool:
        return name in offered and not values[name]

    is_held = isinstance(values.get("exploration"), HeldEpsilonGreedy | HeldGaussian | HeldSampling)
    can_hold = "exploration" in offered and not (is_held or task.agents)
    held = HeldGaussian if can_hold and task.actions.continuous_size else HeldEpsilonGreedy
    has_goals = {ACHIEVED, DESIRED} <= task.view_columns.keys()
    # The discount hides a reward that comes after 1 / (1 − γ) steps.
    is_myopic = config.gamma < 0.999 and (1 - config.gamma) * longest_episode > 2
    found = {
        "steps": (True, "more `steps`"),
        "rate": (True, "a lower `learning_rate`"),
        "tau": ("tau" in offered, "a lower `tau`"),
        "scale": (is_off("normalize_rewards"), "`normalize_rewards=True`"),
        "body": ("body" in offered and config.body == "plain", '`body="normalized"`'),
        "keep": (is_off("keep_best"), "`keep_best=True`"),
        "anneal": (is_off("anneal"), "`anneal=1`"),
        "held": (can_hold, f"`exploration=kerasrl.exploration.{held.__name__}()`"),
        "curiosity": (is_off("curiosity"), "`curiosity=kerasrl.options.RND()`"),
        "hindsight": (
            is_off("hindsight") and has_goals and not config.recurrent,
            "`hindsight=True`",
        ),
        "memory": (
            is_off("recurrent") and longest_episode > 1 and not Recurrent().refusal(config),
            "`recurrent=True` if the env is partially observable",
        ),
        "gamma": (is_myopic, f"a `gamma` above {config.gamma:.4g} if rewards are delayed"),
    }
    texts = [found[name][1] for name in remedies.split() if found[name][0]]
    *others, last = texts[:_MOST]
    return f"Try {', '.join(others)}{', or ' * bool(others)}{last}."
