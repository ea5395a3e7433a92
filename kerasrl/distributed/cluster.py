"""Joins the user's Ray, or starts a private one."""

import contextlib
import logging
import math
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kerasrl.base.extras import require

_LISTENS = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # "0" is loopback only, on Linux too
USERS_HOME = "KERASRL_USERS_HOME"


@contextlib.contextmanager
def connected(cpus: float) -> Iterator[Any]:
    """Yields the `ray` module, connected. Afterwards it undoes only what it did."""
    ray: Any = sys.modules.get("ray")
    if ray is not None and ray.is_initialized():
        yield ray
        return
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as stack:
        joins = os.environ.get("RAY_ADDRESS", "local") not in ("", "local")
        with _environment({} if joins else _private(home)):
            ray = require("ray", "distributed")
            if not joins:
                stack.enter_context(_on_loopback())
            stack.callback(ray.shutdown, wait_for_processes=True)
            local = {
                "address": "local",
                "include_dashboard": False,
                "num_cpus": max(os.cpu_count() or 1, math.ceil(cpus)),
            }
            ray.init(logging_level=logging.ERROR, **({} if joins else local))
        yield ray


@contextlib.contextmanager
def _on_loopback() -> Iterator[None]:
    """Ray reads its variable once, as it is first imported, which the user may have done."""
    constants: Any = sys.modules.get("ray._private.ray_constants")
    if not hasattr(constants, "ENABLE_RAY_CLUSTER"):
        raise RuntimeError(
            "kerasrl cannot keep this version of Ray from listening on the network. Call "
            "`ray.init` yourself before `fit`, or install another version."
        )
    before, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = before


def _private(home: str) -> dict[str, str]:
    """The environment in which Ray starts without reaching beyond this machine."""
    # Without this file in its home, Ray asks cloud metadata addresses which provider it is on.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": home,
        USERS_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        _LISTENS: "0",
    } | _token()


def _token() -> dict[str, str]:
    """A process keeps its first access token, so each Ray must use the one in the real home."""
    if {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & set(os.environ):
        return {}
    path = Path.home() / ".ray" / "auth_token"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with (
        contextlib.suppress(FileExistsError),
        open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
    ):
        file.write(secrets.token_hex(32))
    return {"RAY_AUTH_TOKEN_PATH": str(path)}


@contextlib.contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
