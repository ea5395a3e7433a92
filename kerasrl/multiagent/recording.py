"""A team's episodes as arrays by agent, in an `.npz` file."""

from pathlib import Path
from typing import Any

import numpy as np

from kerasrl.multiagent.task import TeamTask
from kerasrl.rollouts.collector import joined
from kerasrl.saving import files
from kerasrl.spaces import tree
from kerasrl.spaces.columns import Arrays


def unused_path(path: files.PathLike) -> Path:
    path = Path(path).expanduser()
    if path.suffix != ".npz":
        raise ValueError(f"A team's episodes go in a file whose name ends in .npz, not {path}.")
    if path.exists():
        raise FileExistsError(
            f"{path} exists, and `record` never overwrites a file. Choose another path."
        )
    return path


def write(path: Path, episodes: list[Arrays], task: TeamTask) -> Arrays:
    """An agent has a row for each step in which it acted."""
    rows = joined(episodes)
    rows["episode"] = np.repeat(np.arange(len(episodes)), [len(each["time"]) for each in episodes])
    actions, found = task.by_agent(rows["action"]), dict[str, Any]()
    for agent, (group, member) in task.places.items():
        number, own = group.start + member, group.task
        arrays = {"episode": rows["episode"], "step": rows["time"]}
        arrays |= {name: rows[name][:, number] for name in ("reward", "terminated", "truncated")}
        for side in ("", "next_"):
            for leaf in own.leaves:
                name = tree.joined((f"{side}observation", *leaf.path))
                arrays[name] = rows[side + leaf.name][:, member]
            if own.mask_source == "info":
                arrays[f"{side}action_mask"] = rows[side + own.mask_name][:, member]
        taken = own.actions.decode(actions[task.groups.index(group)][:, member])
        for (at, _), values in zip(own.actions.leaves, taken, strict=True):
            arrays[tree.joined(("action", *at))] = np.asarray(values)
        found |= {f"{agent}/{name}": x[rows["present"][:, number]] for name, x in arrays.items()}
    with files.replacing(path, overwrite=False) as draft:
        np.savez_compressed(draft, **found)
    return found
