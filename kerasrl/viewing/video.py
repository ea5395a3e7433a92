"""A policy's play, as a file or inline in a notebook."""

import base64
import contextlib
import dataclasses
import functools
import inspect
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from kerasrl.agent import Agent
from kerasrl.base.extras import require
from kerasrl.base.settings import whole_number
from kerasrl.envs.adapters.games import GameCopies
from kerasrl.envs.adapters.opening import is_instance
from kerasrl.policies import opponents
from kerasrl.rollouts.collector import Collector
from kerasrl.saving import files

_TAGS = {
    ".mp4": '<video controls loop src="data:video/mp4;base64,{}"></video>',
    ".gif": '<img alt="The agent playing" src="data:image/gif;base64,{}">',
}


@dataclasses.dataclass(frozen=True)
class Video:
    """It plays in a notebook. `returns` has one value for each episode shown."""

    returns: list[float]
    suffix: str
    data: bytes = dataclasses.field(repr=False)

    def _repr_html_(self) -> str:
        return _TAGS[self.suffix].format(base64.b64encode(self.data).decode())


def watch(
    agent: Agent,
    env: Any,
    path: files.PathLike | None = None,
    *,
    episodes: int = 1,
    seed: int = 0,
    deterministic: bool = True,
    max_episode_steps: int = 1000,
    fps: float | None = None,
    opponent: opponents.Opponent = None,
) -> Video:
    """Films an agent or a team, one frame for each observation that it acts on.

    Args:
        agent: It is not changed.
        env: An id, a function that makes an env, or an env with `render_mode="rgb_array"`.
        path: An `.mp4` or `.gif` file to write as well.
        episodes: Episode i starts from `seed + i`, as in `evaluate`.
        seed: That of the first episode.
        deterministic: Whether to take the best actions.
        max_episode_steps: Where an episode is cut.
        fps: Frames a second. By default the env's own.
        opponent: For a turn-based game, as in `evaluate`. There is a frame for every seat's move.
    """
    suffix = Path(path or "inline.mp4").suffix.lower()
    if suffix not in _TAGS:
        raise ValueError(f"The path must end in .mp4 or .gif: {path}.")
    first, limit = whole_number(seed, "seed", low=0), whole_number(max_episode_steps, "steps")
    seeds = range(first, first + whole_number(episodes, "episodes"))
    imageio, returns = require("imageio.v2", "notebooks"), list[float]()
    with contextlib.ExitStack() as stack:
        copies = stack.enter_context(agent.open(_rendering(env)))
        source, scratch = copies.sources[0], dataclasses.replace(agent.progress, seed=first)
        opponents.seat(opponent, copies)
        collector = Collector(
            agent.policy, copies, scratch, scratch.rng("evaluation"), in_fit=False
        )
        collector.use("best" if deterministic else "explore")
        rate = fps or getattr(source, "metadata", {}).get("render_fps") or 30
        target = path or Path(stack.enter_context(tempfile.TemporaryDirectory()), "inline.mp4")
        options = {"fps": rate, "macro_block_size": 2, "ffmpeg_log_level": "error"}
        if suffix == ".gif":
            options = {"duration": 1000 / rate, "loop": 0}
        with files.replacing(target) as draft, imageio.get_writer(draft, **options) as writer:
            for each in seeds:
                for frame in _frames(collector, each, limit, returns):
                    writer.append_data(frame)
        return Video(returns, suffix, Path(target).expanduser().read_bytes())


def _rendering(env: Any) -> Any:
    if isinstance(env, str):
        return functools.partial(gym.make, env, render_mode="rgb_array")
    if not is_instance(env):
        with contextlib.suppress(TypeError, ValueError):
            inspect.signature(env).bind(render_mode="rgb_array")
            return functools.partial(env, render_mode="rgb_array")
    return env


def _frames(collector: Collector, seed: int, limit: int, returns: list[float]) -> Iterator[Any]:
    """Of the first copy's episode, whose return it appends."""
    copies, frames, ended = collector.copies, list[np.ndarray](), []
    is_game = isinstance(copies, GameCopies)
    if isinstance(copies, GameCopies):
        copies.play_once(1)
        copies.after_move = lambda: frames.append(_picture(copies.sources[0]))
    collector.reset(seed)
    for _ in range(limit):
        frames += [] if is_game else [_picture(copies.sources[0])]
        ended = [episode for episode in collector.step() if episode["copy"] == 0]
        collector.drain()
        yield from frames
        frames.clear()
        if ended:
            break
    returns.append((ended[0] if ended else collector.summary(0))["figures"]["return"])


def _picture(env: Any) -> np.ndarray:
    frame = env.render() if getattr(env, "render_mode", None) == "rgb_array" else None
    frame = frame[0] if isinstance(frame, tuple) else frame  # a vector env's
    if frame is None or np.ndim(frame) != 3:
        raise ValueError('This env gives no pictures. Make it with `render_mode="rgb_array"`.')
    return np.array(frame, np.uint8)
