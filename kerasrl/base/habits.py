"""Shows an agent's settings, and says what to write in place of another library's habit."""

import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar, cast

from kerasrl.base.settings import Settings, refuse_unknown

Method = TypeVar("Method", bound=Callable[..., Any])

_INSTEAD = {
    "loss": "An algorithm's losses are in its `train_step`.",
    "metrics": "To log more, use `fit(info_keys=...)` or a callback.",
    "validation_split": "Pass an env as `validation_data`.",
    "total_timesteps": "Pass `steps`.",
    "n_eval_episodes": "Pass `episodes`.",
    "verbose": "It prints nothing.",
    "return_dict": "It always returns a dict.",
}
_ACT = (
    "In place of Stable-Baselines3's `predict`, use `action = agent.act(observation)`. It takes "
    "`deterministic`, which is True by default. `agent.player()` also carries any recurrent state."
)
_INSTEAD_IN = {"predict": dict.fromkeys(("deterministic", "state", "episode_start"), _ACT)}
_POLICY_NAMES = "MlpPolicy", "CnnPolicy", "MultiInputPolicy"


class Absent:
    """Another library's method. Reading it says what to write, and `hasattr` stays false."""

    def __init__(self, instead: str) -> None:
        self._instead = instead

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(f"{owner.__name__} has no `{self._name}`. {self._instead}")


def explained(method: Method) -> Method:
    """Gives an agent's method a better error for a keyword that it does not take."""
    known = list(inspect.signature(method).parameters)[1:]
    hints = _INSTEAD | _INSTEAD_IN.get(method.__name__, {})

    @functools.wraps(method)
    def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
        owner = f"`{method.__name__}`"
        for name in (name for name in kwargs if name not in known):
            instead = hints.get(name)
            if name in self.Config.defaults():
                instead = f"It is a setting: `{type(self).__name__}({name}=...)`."
            if instead:
                raise TypeError(f"{owner} takes no `{name}`. {instead}")
            refuse_unknown([name], known, owner, "argument")
        return method(self, *args, **kwargs)

    return cast(Method, checked)


def refuse_policy_name(
    algorithm: str, args: Sequence[object], kwargs: Mapping[str, object]
) -> None:
    """For the arguments of an agent's class."""
    for given in (*args[:1], kwargs.get("policy")):
        if isinstance(given, str) and given in _POLICY_NAMES:
            raise TypeError(
                f"{algorithm} takes an env, followed by hyperparameters as keyword arguments. "
                f'There is no "{given}" to choose: the networks follow from the spaces. Write '
                f"`agent = {algorithm}()`, and then `agent.fit(env, steps)`."
            )


def refuse_bare_data(source: object) -> None:
    """A table or arrays do not say which of their parts is which."""
    marks = "__array__", "__arrow_c_stream__"
    if isinstance(source, dict | list | tuple) or any(hasattr(type(source), m) for m in marks):
        raise TypeError(
            "Expected an env, offline data or a `tf.data.Dataset`, but got a "
            f"{type(source).__name__}. For offline data, pass `kerasrl.data.Episodes(observations, "
            "actions, rewards, terminations)`. For rows with a label, pass "
            "`kerasrl.envs.LabelledRows(table, label)`. For parallel envs, pass a function that "
            "makes an env, with `num_envs`."
        )


def refuse_on_env(steps_per_epoch: object, initial_epoch: object) -> None:
    if steps_per_epoch is not None or initial_epoch:
        raise ValueError(
            "`steps_per_epoch` and `initial_epoch` are for datasets. On an env, give the total "
            "`steps`, and `epochs` to split them."
        )


def refuse_on_data(
    steps: object, num_envs: object, workers: object, logs: object, opponent: object
) -> None:
    if steps is not None or num_envs is not None:
        raise ValueError("On a dataset, give `steps_per_epoch`, not `steps` or `num_envs`.")
    if workers is not None:
        raise ValueError("Workers step envs, and a dataset has none. Leave out `workers`.")
    if logs is not None:
        raise ValueError(
            "`logs=` mixes offline data with an env's steps. To learn from offline data alone, "
            "call `fit(logs)`."
        )
    if opponent is not None:
        raise ValueError("Leave out `opponent`: it is for turn-based games, not datasets.")


def settings_are_fixed(algorithm: str, name: str) -> str:
    hint = " Or set `agent.optimizer.learning_rate`." * (name == "learning_rate")
    return (
        f"Hyperparameters are fixed once an agent is made, and are read as `agent.config.{name}`. "
        f"Make a new agent with `{algorithm}({name}=...)`.{hint}"
    )


def show_settings(agent: type, config: type[Settings]) -> None:
    """Puts every setting and its default in `help` and in a notebook's Shift-Tab."""
    kinds = inspect.Parameter
    env = kinds("env", kinds.POSITIONAL_OR_KEYWORD, default=None)
    name = kinds("name", kinds.KEYWORD_ONLY, default=None)
    signature = inspect.Signature([env, *config.signature().parameters.values(), name])
    setattr(agent, "__signature__", signature)  # noqa: B010
    lines = ["env: Builds the networks now. Without it, the first `fit` does."]
    lines += [f"{setting}: {doc}" for setting, doc in config.docs().items()]
    arguments = textwrap.indent("\n".join(lines), "    ")
    agent.__doc__ = f"{inspect.cleandoc(agent.__doc__ or '')}\n\nArgs:\n{arguments}"
