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

from kerasrl.agent import Agent
from kerasrl.policies.export import batch_of_one
from kerasrl.spaces.columns import Arrays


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

    def __call__(
        self, agent: str, observation: Any, mask: Any, memory: Arrays | None = None
    ) -> Any:
        """`mask` is None unless it came in the agent's info. It updates `memory`, if it has one."""
        masks = {} if mask is None else {"mask": mask}
        if self.function is not None:
            return self.function(observation, **(masks if self._takes_mask else {}))
        saved, size, memory = (
            self._load(agent),
            self.state_size(agent),
            {} if memory is None else memory,
        )
        state = memory.get(agent, np.zeros(size, np.float32)) if size else None
        try:
            if not hasattr(saved, "act"):
                found = _served(saved, observation, state, mask)
            elif saved.task.agents:
                found = saved.act({agent: observation}, state, mask={agent: mask})
            else:
                found = saved.act(observation, state, **masks)
            if size:
                found, memory[agent] = found
            return found[agent] if hasattr(saved, "act") and saved.task.agents else found
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(
                f"The policy at {self.path} cannot play {agent}. Give one that trained on its "
                f"spaces, and if it is a team's export, `export(path, agent=...)`. {error!s:.300}"
            ) from error

    def state_size(self, agent: str) -> int:
        if self.function is not None:
            return 0
        self._load(agent)
        return self._state_size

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
            state = saved.initial_state(1) if hasattr(saved, "initial_state") else None
            self._state_size = 0 if state is None else state.shape[1]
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


def _served(export: Any, observation: Any, state: np.ndarray | None, mask: Any) -> Any:
    inputs = [batch_of_one(export.serve.input_signature[0], observation)]
    inputs += [] if state is None else [state[None]]
    inputs += [] if mask is None else [np.asarray([mask], np.int8)]
    found = tf.nest.map_structure(lambda part: part.numpy()[0], export.serve(*inputs))
    return found if state is None else (found["action"], found["state"])
