"""The base of the wrappers for PettingZoo envs. Importing it needs PettingZoo."""

from typing import Any

from kerasrl.base.extras import require
from kerasrl.envs.signals import FIGURES
from kerasrl.multiagent.envs.copies import as_parallel

_Base: Any = require("pettingzoo.utils", "multiagent").BaseParallelWrapper


class TeamWrapper(_Base):
    def __init__(self, env: Any) -> None:
        if callable(env):
            raise TypeError(
                f"{type(self).__name__} wraps one env, but got {env!r:.100}. For parallel envs, "
                f"give `fit` a function: `lambda: {type(self).__name__}(make_env(), ...)`."
            )
        super().__init__(as_parallel(env))

    def with_figures(self, infos: Any, agents: Any, figures: dict[str, float]) -> dict[Any, Any]:
        """New infos, in which each of `agents` has the team's figures, for `fit` to log."""
        infos = dict(infos)
        for agent in agents:
            info = infos.get(agent) or {}
            infos[agent] = info | {FIGURES: info.get(FIGURES, {}) | figures}
        return infos
