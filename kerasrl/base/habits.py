"""Shows an agent's settings, and says what to write in place of another library's habit."""

import functools
import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar, cast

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


def explained(method: Method) -> Method:
    """Gives an agent's method a better error for a keyword that it does not take."""
    known = list(inspect.signature(method).parameters)[1:]

    @functools.wraps(method)
    def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
        owner = f"`{method.__name__}`"
        for name in (name for name in kwargs if name not in known):
            instead = _INSTEAD.get(name)
            if name in self.Config.defaults():
                instead = f"It is a setting: `{type(self).__name__}({name}=...)`."
            if instead:
                raise TypeError(f"{owner} takes no `{name}`. {instead}")
            refuse_unknown([name], known, owner, "argument")
        return method(self, *args, **kwargs)

    return cast(Method, checked)


def refuse_bare_data(source: object) -> None:
    """A table or arrays do not say which of their parts is which."""
    marks = "__array__", "__arrow_c_stream__"
    if isinstance(source, dict | list | tuple) or any(hasattr(type(source), m) for m in marks):
        raise TypeError(
            f"Expected an env, logs or a dataset, but got a {type(source).__name__}. For logged "
            "steps, pass `kerasrl.data.Episodes(observations, actions, rewards, terminations)`. "
            "For rows with a label, pass `kerasrl.envs.LabelledRows(table, label)`. For copies "
            "of an env, pass a function that makes one, with `num_envs`."
        )


def refuse_on_env(steps_per_epoch: object, initial_epoch: object) -> None:
    if steps_per_epoch is not None or initial_epoch:
        raise ValueError(
            "`steps_per_epoch` and `initial_epoch` are for datasets. On an env, give `steps` in "
            "all, and `epochs` to split them."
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
            "`logs` are mixed with an env's steps. To learn from them alone: `fit(logs)`."
        )
    if opponent is not None:
        raise ValueError("Leave out `opponent`: a dataset is no game.")


def settings_are_fixed(algorithm: str, name: str) -> str:
    hint = " Or set `agent.optimizer.learning_rate`." * (name == "learning_rate")
    return (
        f"Settings are fixed once an agent is made, and are read as `agent.config.{name}`. Make a "
        f"new one with `{algorithm}({name}=...)`.{hint}"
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
