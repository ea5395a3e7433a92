"""Keeps a run going on a simulator that crashes, hangs or leaks."""

import contextlib
import copy
import math
import numbers
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium as gym

from kerasrl.base.settings import whole_number
from kerasrl.envs.adapters import mask_method
from kerasrl.envs.ids import maker_of
from kerasrl.envs.signals import DISCARD_STEP, EXECUTED_ACTION, FIGURES
from kerasrl.envs.simulators.hosted import HostedEnv, SimulatorError

_PYTHON_START = 120.0  # seconds; starting Python is no part of the simulator's time

cloudpickle.register_pickle_by_value(mask_method)


class Relaunching(gym.Env):
    """Runs an env in a process of its own, and replaces it when it raises, hangs or dies.

    The step that failed is not stored, and its episode ends as truncated. `fit` and `evaluate`
    report `relaunches` per episode.

    Args:
        make_env: An env id, or a function that starts the simulator and returns its env.
        timeout: Seconds that one `reset`, `step`, `render` or `close` may take.
        episodes_per_launch: Replace even a healthy simulator after this many episodes.
        max_failures: This many failures, with no whole episode between, raise `SimulatorError`.
        launch_timeout: Seconds that `make_env` may take. None: as `timeout`.
    """

    def __init__(
        self,
        make_env: str | Callable[[], gym.Env],
        timeout: float = 60.0,
        episodes_per_launch: int | None = None,
        max_failures: int = 5,
        *,
        launch_timeout: float | None = None,
    ) -> None:
        if os.name != "posix":
            raise OSError("Relaunching needs POSIX process groups. On Windows, run it in WSL.")
        self.timeout = _seconds(timeout, "timeout")
        self.launch_timeout = _seconds(
            timeout if launch_timeout is None else launch_timeout, "launch_timeout"
        )
        self.episodes_per_launch = (
            None
            if episodes_per_launch is None
            else whole_number(episodes_per_launch, "episodes_per_launch")
        )
        self.max_failures = whole_number(max_failures, "max_failures")
        self.failures = 0  # in all
        self._recipe = _recipe(make_env)
        self._host: HostedEnv | None = None
        self._last: tuple[Any, dict[str, Any]] | None = None  # None when a reset is due
        self._stepped = False  # a reset that no step follows is not an episode
        self._episodes = self._streak = self._relaunches = 0
        while self._host is None:
            try:
                self._launch()
            except SimulatorError as error:
                self._fail(error)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        # Every episode gets a seed from this side, so that none depends on earlier failures.
        drawn = int(self.np_random.integers(2**30))
        if self._stepped:
            self._episodes, self._relaunches = self._episodes + 1, 0
        self._last, self._stepped = None, False
        if self._host is not None and self._episodes == self.episodes_per_launch:
            self._relaunches += 1
            self.close()
        while self._last is None:
            try:
                if self._host is None or not self._host.running:
                    self._launch()
                self._last = self._call(
                    "reset", seed=drawn if seed is None else seed, options=options
                )
            except SimulatorError as error:
                self._fail(error)
                drawn += 1  # the scenario may be what it fails on
        return self._last

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._last is None:
            raise gym.error.ResetNeeded("No episode is running. Call `reset` before `step`.")
        last, self._last, self._stepped = self._last, None, True
        if self._host is not None:  # or it failed in `render`
            try:
                observation, reward, terminated, truncated, info = self._call("step", action=action)
            except SimulatorError as error:
                self._fail(error)
            else:
                self._last = observation, info
                if terminated or truncated:
                    self._streak = 0
                return observation, reward, terminated, truncated, self._with_figures(info)
        observation, info = copy.deepcopy(last)
        info.pop(EXECUTED_ACTION, None)
        return observation, 0.0, False, True, self._with_figures(info) | {DISCARD_STEP: True}

    def render(self) -> Any:
        """The env's frame, or None while there is no simulator."""
        if self._host is not None and self._host.running:
            try:
                return self._call("render")
            except SimulatorError as error:
                self._fail(error)
        return None

    def close(self) -> None:
        """Ends the simulator's processes. A later `reset` starts another."""
        self._last = None
        try:
            self._stop()
        except SimulatorError as error:
            warnings.warn(f"The simulator had to be killed: {_first_line(error)}", stacklevel=2)

    def _call(self, method: str, **arguments: Any) -> Any:
        assert self._host is not None
        return self._host.call(method, self.timeout, **arguments)

    def _launch(self) -> None:
        self._host, self._episodes = HostedEnv(), 0
        self._host.call("start", max(self.launch_timeout, _PYTHON_START), path=sys.path)
        found = self._host.call("launch", self.launch_timeout, recipe=self._recipe)
        for name in ("observation_space", "action_space"):
            if not hasattr(self, name):
                setattr(self, name, found[name])
            elif getattr(self, name) != found[name]:
                self.close()
                raise ValueError(
                    f"The relaunched env's `{name}` is {found[name]}, but the first had "
                    f"{getattr(self, name)}. `make_env` must make the same env at each call."
                )
        self.metadata, self.render_mode = found["metadata"], found["render_mode"]

    def _stop(self) -> None:
        host, self._host = self._host, None
        if host is not None:
            host.close(self.timeout)

    def _fail(self, error: SimulatorError) -> None:
        """Clears away the failed simulator. The next `reset` starts another."""
        with contextlib.suppress(SimulatorError):  # the first failure is the cause
            self._stop()
        self.failures += 1
        self._streak += 1
        if self._streak >= self.max_failures:
            self._streak = 0
            raise SimulatorError(
                f"The simulator reached `max_failures` ({self.max_failures}) without finishing an "
                "episode. Correct the cause, or raise `max_failures` or `timeout`. The last "
                f"failure: {error}"
            ) from None
        self._relaunches += 1
        warnings.warn(f"Relaunching the simulator: {_first_line(error)}", stacklevel=3)

    def _with_figures(self, info: dict[str, Any]) -> dict[str, Any]:
        return info | {FIGURES: info.get(FIGURES, {}) | {"relaunches": self._relaunches}}


def _recipe(make_env: Any) -> bytes:
    if isinstance(make_env, str):
        make_env = maker_of(make_env)
    if not callable(make_env):
        raise TypeError(
            f"`make_env` must be an env id or a function that makes an env, but got "
            f"{make_env!r:.200}. An env that already exists cannot be made again."
        )
    with_masks = mask_method.with_masks  # so that the function below does not refer to the package
    try:
        return cloudpickle.dumps(lambda: with_masks(make_env()))
    except Exception as error:
        raise TypeError(
            f"`make_env` cannot be sent to another process ({error}). Open connections, files and "
            "processes inside it, not before it."
        ) from error


def _seconds(value: Any, name: str) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not 0 < float(value) < math.inf
    ):
        raise ValueError(f"`{name}` must be a finite number of seconds above 0, but got {value!r}.")
    return float(value)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
