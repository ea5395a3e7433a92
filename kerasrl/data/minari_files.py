"""Reads and writes Minari's local datasets."""

from __future__ import annotations

import contextlib
import shutil
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from kerasrl.base.extras import require
from kerasrl.data.episodes import Episodes
from kerasrl.spaces import keys, tree
from kerasrl.spaces.columns import Arrays
from kerasrl.spaces.task import MASK_KEY, Task


def is_dataset(data: Any) -> bool:
    minari = sys.modules.get("minari")  # whoever has such a dataset has imported it
    return minari is not None and isinstance(data, minari.MinariDataset)


def read(dataset: Any) -> Iterator[tuple[str, Episodes]]:
    """Each episode, after the words that name it in an error."""
    for episode in dataset.iterate_episodes():
        masks = _restored((episode.infos or {}).get(MASK_KEY))
        before, after = slice(-1), slice(1, None)
        outcome = episode.rewards, episode.terminations, episode.truncations
        logs = Episodes(
            _steps(episode.observations, before),
            episode.actions,
            *outcome,
            next_observations=_steps(episode.observations, after),
            action_masks=_steps(masks, before),
            next_action_masks=_steps(masks, after),
            observation_space=dataset.observation_space,
            action_space=dataset.action_space,
        )
        yield f"{dataset.id}, episode {episode.id}: ", logs


def _steps(logged: object, which: slice) -> object:
    """Part of an episode's values, nested as they are. Text comes as a list, and is one leaf."""
    if isinstance(logged, dict):
        return {key: _steps(part, which) for key, part in logged.items()}
    if isinstance(logged, tuple):
        return tuple(_steps(part, which) for part in logged)
    return logged[which] if isinstance(logged, np.ndarray | list) else logged


def _restored(info: object) -> object:
    """An entry of the infos as the env nested it. Minari has no space to restore it by."""
    if isinstance(info, np.ndarray) and info.size and isinstance(info.flat[0], dict):
        info = {key: np.stack([step[key] for step in info]) for key in info[0]}  # Arrow files
    if not isinstance(info, dict):
        return info
    places = [f"_index_{place}" for place in range(len(info))]  # a tuple, in HDF5 files
    if set(info) != set(places):
        return {key: _restored(part) for key, part in info.items()}
    parts = tuple(_restored(info[place]) for place in places)
    return parts[0] if len(parts) == 1 else parts


def unused_path(dataset_id: str) -> Any:
    try:
        require("minari.dataset.minari_dataset", "data").parse_dataset_id(dataset_id)
    except (TypeError, ValueError):
        raise ValueError(
            f"A Minari id is a name and a version, such as 'robot/expert-v0', not {dataset_id!r}."
        ) from None
    path = require("minari.storage", "data").get_dataset_path(dataset_id)
    if path.exists():
        raise FileExistsError(f"{path} exists. Choose another id, such as the next version.")
    return path


def write(
    dataset_id: str, episodes: list[Arrays], task: Task, env: Any, metadata: dict[str, Any]
) -> Any:
    """`episodes` are rows as the collector makes them."""
    path = unused_path(dataset_id)
    buffer_type = require("minari.data_collector", "data").EpisodeBuffer
    buffers = [buffer_type(**_fields(rows, task)) for rows in episodes]
    options = {"env": _remakeable(env), "jpeg_encoding": False} | metadata
    paths = [leaf.path for leaf in task.leaves] + [place for place, _ in task.actions.leaves]
    if any(name in ("", ".") or "/" in name for place in paths for name in map(keys.text, place)):
        options.setdefault("data_format", "arrow")  # HDF5 would take such a key for a path
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"`?\w+`? is (set to )?None")  # optional metadata
            return require("minari", "data").create_dataset_from_buffers(
                dataset_id,
                buffers,
                observation_space=_storable(task.observation_space),
                action_space=_storable(task.action_space),
                **options,
            )
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)  # half a dataset would hold on to the id
        raise


def _storable(space: gym.Space) -> gym.Space:
    """With strings for keys, and without the text that the agent never saw."""
    if isinstance(space, gym.spaces.Dict):
        parts = dict(tree.parts(space))
        return gym.spaces.Dict(
            {name: _storable(parts[key]) for key, name in keys.as_texts(parts).items()}
        )
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple(_storable(part) for _, part in tree.parts(space))
    return space


def _fields(rows: Arrays, task: Task) -> dict[str, Any]:
    def with_last(name: str, dtype: Any) -> np.ndarray:
        return np.concatenate([rows[name], rows[f"next_{name}"][-1:]]).astype(dtype)

    seen = (with_last(leaf.name, leaf.space.dtype) for leaf in task.leaves)
    actions = [leaf.numpy() for leaf in task.actions.decode(tf.constant(rows["action"]))]
    truncations = rows["truncated"].copy()
    truncations[-1] |= not rows["terminated"][-1]  # as when the step cap ended it
    return {
        "observations": keys.with_text_keys(tree.assemble(task.observation_space, seen)),
        "actions": keys.with_text_keys(task.nest_action(actions)),
        "rewards": rows["reward"],
        "terminations": rows["terminated"],
        "truncations": truncations,
        "infos": {MASK_KEY: with_last("mask", np.int8)} if task.mask_source == "info" else {},
    }


def _remakeable(env: Any) -> Any:
    """`env`, if Minari can note how to make it again."""
    if isinstance(env, gym.Env) and env.spec is not None:
        with contextlib.suppress(TypeError, ValueError):
            env.spec.to_json()
            return env
    return None
