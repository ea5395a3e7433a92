"""Keeps an agent's replay when its networks are built anew."""

import numpy as np

from kerasrl.training.learner import Learner
from kerasrl.updates.rewards import RUNNING_RETURN


def carry_over(old: Learner, new: Learner) -> None:
    """A rollout is dropped, since it came from the old policy."""
    rows = old.whole_store()
    if new.plan.on_policy or not len(rows):
        return
    if any(rows.columns.get(n) != c for n, c in new.store.columns.items() if n != RUNNING_RETURN):
        raise ValueError(
            f"This agent's replay buffer holds {len(rows):,} steps, and they lack what its new "
            "settings need, such as recurrent states. Use a new agent, or `agent.replay.clear()`."
        )
    state = rows.get_state()
    if RUNNING_RETURN in new.store.columns and RUNNING_RETURN not in rows.columns:
        returns = state["arrays"]["reward"].copy()
        for slot in rows.latest(len(rows)).tolist():
            if (following := rows.successor[slot]) >= 0:
                returns[following] += np.float32(new.config.gamma) * returns[slot]
        state["arrays"][RUNNING_RETURN] = returns
    new.store.set_state(state)
    new.inputs.scaled.take_in(new.store, new.store.latest(len(rows)))
    new.logs_stored, new.logs_seen = old.logs_stored, old.logs_seen
