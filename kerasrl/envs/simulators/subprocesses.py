"""Vector envs whose copies run in processes of their own, which may be interrupted or die."""

import contextlib
import operator
import signal
import site
import sys
import sysconfig
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from gymnasium.vector.utils import CloudpickleWrapper

from kerasrl.base.settings import whole_number
from kerasrl.envs.adapters import mask_method, snapshots
from kerasrl.envs.ids import maker_of
from kerasrl.envs.simulators.hosted import SimulatorError
from kerasrl.spaces import padding

MOST_SUBPROCESSES = 4096
_GRACE = 3.0  # seconds for the sound copies of a broken vector env to close

cloudpickle.register_pickle_by_value(snapshots)
cloudpickle.register_pickle_by_value(mask_method)


def in_subprocesses(env: str | Callable[[], gym.Env], num_envs: int) -> VectorEnv:
    """A vectorized env with each env in its own process, like `SubprocVecEnv`, for slow envs.

    The processes are spawned, since a fork of a process that runs TensorFlow can hang. A script
    therefore needs an `if __name__ == "__main__":` guard. Close the env when you are done.
    """
    return _Subprocesses(_makers(env, num_envs), "spawn")


def as_set_here(env: str | Callable[[], object], num_envs: int) -> VectorEnv:
    """The same with no need of a guard. The user's own modules travel with their present values."""
    from joblib.externals.loky import backend  # noqa: F401  # adds a way to start that skips `__main__`

    known = cloudpickle.list_registry_pickle_by_value()
    own = [each for each in _users_modules() if each.__name__ not in known]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        return _Subprocesses(_makers(env, num_envs), "loky")
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _users_modules() -> list[types.ModuleType]:
    """The Python files that were imported from outside the installed packages."""
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    return [
        module
        for name, module in list(sys.modules.items())
        if type(module) is types.ModuleType and module.__name__ == name
        if name.partition(".")[0] not in ("kerasrl", "__main__")
        if (file := str(vars(module).get("__file__"))).endswith(".py")
        if not file.startswith(installed)
    ]


def _makers(env: str | Callable[[], Any], num_envs: int) -> list[Any]:
    make, count = maker_of(env) if isinstance(env, str) else env, whole_number(num_envs, "num_envs")
    if not callable(make):
        raise TypeError(f"Pass an env id or a function that makes an env, not {env!r}.")
    if count > MOST_SUBPROCESSES:
        raise ValueError(
            f"`num_envs` is {count:,}, but `in_subprocesses` starts at most {MOST_SUBPROCESSES:,} "
            "processes. About one for each core is best."
        )
    # Named here, so that the function below does not refer to the package.
    wrap, with_masks = snapshots.SnapshotEnv, mask_method.with_masks
    return [lambda: wrap(with_masks(make()))] * count


class _Subprocesses(AsyncVectorEnv):
    """Can be closed after a copy has died, in a loop of the user's own too."""

    def __init__(self, makers: list[Callable[[], gym.Env]], context: str) -> None:
        super().__init__(makers, context=context, autoreset_mode=AutoresetMode.SAME_STEP)

    @property
    def shared_memory(self) -> bool:
        """Gymnasium reads this once it knows the space. A Sequence or Graph has no fixed size."""
        space = self.single_observation_space
        return padding.of_space(space, padding.USUAL) is space and self.context == "spawn"

    @shared_memory.setter
    def shared_memory(self, _: bool) -> None:
        pass

    def reset(self, **options: Any) -> Any:
        with watching(self):
            return super().reset(**options)

    def step(self, actions: Any) -> Any:
        with watching(self):
            return super().step(actions)

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        if _is_whole(self):
            super().close_extras(timeout, terminate)
        else:
            _abandon(self)


@contextlib.contextmanager
def watching(env: AsyncVectorEnv) -> Iterator[None]:
    """Ends the copies if a call breaks off. `close` would wait for replies that are read."""
    try:
        yield
    except KeyboardInterrupt:
        _abandon(env)
        raise
    except (EOFError, ConnectionError) as error:
        if None in env.parent_pipes:  # an env's own error, which Gymnasium has passed on
            raise
        _abandon(env)
        codes = {copy: process.exitcode for copy, process in enumerate(env.processes)}
        # Those that had to be killed here come last.
        copy = max(codes, key=lambda copy: (bool(codes[copy]), codes[copy] != -signal.SIGTERM))
        which = f"parallel env {copy} died with exit code {codes[copy]}"
        raise SimulatorError(
            f"The process of {which if codes[copy] else 'a parallel env exited'}, so the "
            "vectorized env has been closed. To continue after such a crash, make each env a "
            "`kerasrl.envs.Relaunching`."
        ) from error


@contextlib.contextmanager
def sheltered(env: object) -> Iterator[None]:
    """Keeps Ctrl-C, which a terminal sends to the whole job, from the copies of an async env."""
    inner = getattr(env, "unwrapped", None)
    if not isinstance(inner, AsyncVectorEnv) or inner.worker is not None or not _is_whole(inner):
        yield
        return
    _set_shelter(inner, True)
    try:
        yield
    finally:
        if _is_whole(inner):
            _set_shelter(inner, False)
        elif not inner.closed:
            _abandon(inner)


def _set_shelter(env: AsyncVectorEnv, wanted: bool) -> None:
    def in_copy() -> str:  # a local function travels by value
        def sheltered_from_ctrl_c(*_: object) -> None:
            pass

        handler = signal.getsignal(signal.SIGINT)
        if wanted and handler is signal.default_int_handler:
            signal.signal(signal.SIGINT, sheltered_from_ctrl_c)
        elif not wanted and getattr(handler, "__name__", "") == sheltered_from_ctrl_c.__name__:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        return "spec"

    with watching(env):
        env.call("has_wrapper_attr", _ResultOf(in_copy))  # a question that changes no env


class _ResultOf:
    """An argument that is worked out where it arrives. `call` reaches only an env's own methods."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function

    def __reduce__(self) -> tuple[object, ...]:
        return operator.call, (CloudpickleWrapper(self._function),)


def _is_whole(env: AsyncVectorEnv) -> bool:
    is_open = not env.closed and None not in env.parent_pipes
    return is_open and all(process.is_alive() for process in env.processes)


def _abandon(env: AsyncVectorEnv) -> None:
    """Closes `env` without reading any reply. Copies that do not close in time are killed."""
    if env.closed:
        return
    env.closed = True
    pipes = [pipe for pipe in env.parent_pipes if pipe is not None]
    try:
        for pipe in pipes:
            with contextlib.suppress(OSError):
                pipe.send(("close", None))
        _wait_for(env)
    finally:
        for process in env.processes:
            process.terminate()
        _wait_for(env)
        for process in env.processes:
            process.kill()
            process.join()
        for pipe in pipes:
            pipe.close()


def _wait_for(env: AsyncVectorEnv) -> None:
    deadline = time.monotonic() + _GRACE
    for process in env.processes:
        process.join(max(0, deadline - time.monotonic()))
