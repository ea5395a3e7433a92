"""Team members that do not learn."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from kerasrl.acting.export import batch_of_one
from kerasrl.agent import Agent


@keras.saving.register_keras_serializable("kerasrl")
class FixedPolicy:
    """A plain function, or a saved policy: a `.keras` agent or team, or one agent's export.

    A saved team keeps the path but not the function, since loading never runs code from a file.
    """

    def __init__(self, path: str | None = None) -> None:
        self.path = path
        self.function: Callable[..., Any] | None = None
        self._saved: Any = None

    @classmethod
    def of(cls, source: Any) -> Self:
        if isinstance(source, Agent):
            raise ValueError("To freeze a trained agent, save it and give the path.")
        if callable(source):
            policy = cls()
            policy.function = source
            return policy
        if not isinstance(source, str | os.PathLike):
            raise TypeError(
                f"A fixed policy is a function or the path of a saved one, not {source!r:.60}."
            )
        if not Path(source).expanduser().exists():
            raise FileNotFoundError(f"There is no saved policy at {source}.")
        return cls(os.fspath(source))

    def __call__(self, agent: str, observation: Any, mask: Any) -> Any:
        """`mask` is None unless it came in the agent's info."""
        masks = {} if mask is None else {"mask": mask}
        if self.function is not None:
            return self.function(observation, **(masks if self._takes_mask else {}))
        saved = self._load(agent)
        try:
            if not hasattr(saved, "act"):
                return _served(saved, observation, mask)
            if saved.task.agents:
                return saved.act({agent: observation}, mask={agent: mask})[agent]
            return saved.act(observation, **masks)
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(
                f"The policy at {self.path} cannot play {agent}. Give one that trained on its "
                f"spaces, and if it is a team's export, `export(path, agent=...)`. {error!s:.300}"
            ) from error

    @functools.cached_property
    def _takes_mask(self) -> bool:
        try:
            inspect.signature(self.function).bind(None, mask=None)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            return False
        return True

    def _load(self, agent: str) -> Any:
        if self._saved is None:
            path = Path(self.path or "").expanduser()
            if self.path is None or not path.exists():
                raise RuntimeError(
                    f"{agent} played {self.path or 'a plain function'}, which is not part of the "
                    f"saved team. Give it again with `team.set_policy({agent!r}, ...)`."
                )
            load = tf.saved_model.load if path.is_dir() else keras.saving.load_model
            saved = load(str(path))
            if not (isinstance(saved, Agent) or hasattr(saved, "serve")):
                raise ValueError(
                    f"{path} holds no agent or export. Wrap any other model in a function from "
                    "observation to action."
                )
            if saved.state_size if isinstance(saved, Agent) else hasattr(saved, "initial_state"):
                raise ValueError(
                    f"The policy at {path} has a memory, which a fixed member cannot carry from "
                    "step to step. Give one without."
                )
            if any(each.actor.reads_observations for each in getattr(saved, "learners", ())):
                raise ValueError(
                    f"The team at {path} communicates, and a fixed member sees only its own "
                    "observation. Give one that does not."
                )
            self._saved = saved
        return self._saved

    def get_config(self) -> dict[str, Any]:
        return {"path": self.path}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


def _served(export: Any, observation: Any, mask: Any) -> Any:
    seen = batch_of_one(export.serve.input_signature[0], observation)
    inputs = [seen, *([] if mask is None else [np.asarray([mask], np.int8)])]
    return tf.nest.map_structure(lambda action: action.numpy()[0], export.serve(*inputs))
