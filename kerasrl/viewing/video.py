"""A policy's play, as a file or inline in a notebook."""

import base64
import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np

from kerasrl.agent import Agent
from kerasrl.base.extras import require
from kerasrl.base.settings import whole_number
from kerasrl.envs import ids
from kerasrl.envs.adapters import opponents
from kerasrl.envs.adapters.games import GameCopies
from kerasrl.envs.adapters.opening import Env, Source, is_instance
from kerasrl.policies.players import EpisodePlayer, accepts
from kerasrl.rollouts.playing import Trial, play, time_limit
from kerasrl.saving import files

_LONGEST = 1000  # steps, where the env has no time limit: a GIF's frames are all held in memory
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
    agent: Agent | EpisodePlayer,
    env: Source,
    path: files.PathLike | None = None,
    *,
    episodes: int = 1,
    seed: int = 0,
    deterministic: bool = True,
    max_episode_steps: int | None = None,
    fps: float | None = None,
    opponent: opponents.Opponent = None,
) -> Video:
    """Records a video of an agent or a team, one frame for each observation that it acts on.

    Args:
        agent: An agent, or its `player()`. It is not changed.
        env: An id, a function that makes an env, or an env with `render_mode="rgb_array"`.
        path: An `.mp4` or `.gif` file to write as well.
        episodes: Episode i starts from `seed + i`, as in `evaluate`.
        seed: The seed of the first episode.
        deterministic: Whether to act deterministically.
        max_episode_steps: Where an episode is cut. By default at the env's time limit, and without
            one at 1,000 steps, which leaves its return NaN.
        fps: Frames a second. By default the env's own.
        opponent: For a turn-based game, as in `evaluate`. There is a frame for every player's move.
    """
    if isinstance(agent, EpisodePlayer):
        agent, deterministic = cast(Agent, agent.agent), deterministic and agent.deterministic
    if not isinstance(agent, Agent):
        raise TypeError(
            f"`watch` takes an agent and then an env, but got {agent!r:.100} first. Open a saved "
            "agent with `kerasrl.load`."
        )
    suffix = Path(path or "inline.mp4").suffix.lower()
    if suffix not in _TAGS:
        raise ValueError(f"The path must end in .mp4 or .gif: {path}.")
    seed = whole_number(seed, "seed", low=0)
    trial = Trial.checked(episodes, seed, deterministic, max_episode_steps)
    imageio = require("imageio.v2", "notebooks")
    with contextlib.ExitStack() as stack:
        envs = stack.enter_context(agent.open(_rendering(env)))
        opponents.seat(opponent, envs)
        source = envs.sources[0]
        is_ours = max_episode_steps is None
        cap = trial.step_cap or time_limit(envs) or _LONGEST
        trial = dataclasses.replace(trial, step_cap=cap, warns_of_cap=is_ours, most_at_once=1)
        rate = fps or (getattr(source, "metadata", None) or {}).get("render_fps") or 30
        target = path or Path(stack.enter_context(tempfile.TemporaryDirectory()), "inline.mp4")
        options = {"fps": rate, "macro_block_size": 2, "ffmpeg_log_level": "error"}
        if suffix == ".gif":
            options = {"duration": 1000 / rate, "loop": 0}
        with files.replacing(target) as draft, imageio.get_writer(draft, **options) as writer:

            def film() -> None:
                frame = _picture(source)
                if suffix != ".gif":  # a video codec needs even sides
                    frame = np.pad(frame, [*((0, n % 2) for n in frame.shape[:2]), (0, 0)], "edge")
                writer.append_data(frame)

            if isinstance(envs, GameCopies):
                envs.after_move = film
                played = play(agent.policy, envs, trial)
            else:
                played = play(agent.policy, envs, trial, on_step=film)
        returns = [np.nan if is_ours and each.is_cut else each.figures["return"] for each in played]
        return Video(returns, suffix, Path(target).expanduser().read_bytes())


def _rendering(env: Source) -> Source:
    if isinstance(env, str):
        return functools.partial(ids.make, env, render_mode="rgb_array")
    make: Callable[..., Env] | None = env if callable(env) and not is_instance(env) else None
    if make is not None and accepts(make, render_mode="rgb_array"):
        return functools.partial(make, render_mode="rgb_array")
    return env


def _picture(env: Any) -> np.ndarray:
    frame = env.render() if getattr(env, "render_mode", None) == "rgb_array" else None
    frame = frame[0] if isinstance(frame, tuple) else frame  # a vector env's
    if frame is None or np.ndim(frame) != 3:
        raise ValueError('This env renders no frames. Make it with `render_mode="rgb_array"`.')
    return np.array(frame, np.uint8)
