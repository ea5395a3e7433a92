"""Steps that were played before an agent's first fit, in order to choose its settings."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from kerasrl.base.progress import Progress
from kerasrl.envs.adapters.opening import Source
from kerasrl.envs.signals import COST
from kerasrl.replay import Replay
from kerasrl.replay.plan import Store
from kerasrl.spaces.columns import Arrays
from kerasrl.training.diagnostics import Diagnostics
from kerasrl.updates.rewards import RUNNING_RETURN, RunningReturn


@dataclasses.dataclass(frozen=True)
class Surveyed:
    """`rows` are as `Collector.drain` gives them, but episode by episode, from number 0."""

    steps: int
    env: Source
    rows: Arrays | None = None
    returns: Sequence[float] = ()  # of the whole episodes of random play
    milliseconds: int = 0  # that the choice took, for an agent with a time

    def count(
        self, progress: Progress, store: Store, diagnostics: Diagnostics, env: Source
    ) -> None:
        """Makes them the agent's own first steps. A replay takes the rows, if they are of `env`."""
        is_same = env == self.env if isinstance(env, str) else env is self.env
        progress.steps += self.steps
        progress.milliseconds += self.milliseconds
        progress.uncounted, progress.learned_at = self.steps, progress.steps
        if is_same:
            diagnostics.add_untrained(self.returns, self.steps)
        is_whole = not {"state", COST} & store.columns.keys()
        if self.rows and is_same and isinstance(store, Replay) and is_whole:
            ends = np.append(np.diff(self.rows["episode"]) != 0, True)
            running = {RUNNING_RETURN: RunningReturn.along(store.gamma, self.rows["reward"], ends)}
            first = progress.episodes
            progress.episodes += int(self.rows["episode"].max()) + 1
            store.add(self.rows | running | {"episode": self.rows["episode"] + first})
            store.end_episode(*range(first, progress.episodes))
        else:
            progress.observed_at = progress.warm_up_at = progress.steps
