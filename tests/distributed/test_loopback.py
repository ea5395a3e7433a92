"""How a private Ray would start. None does."""

import os
from unittest import mock

import pytest

from kerasrl.distributed.cluster import connected
from tests.distributed.cluster import private_ray


@pytest.fixture
def imported_earlier(monkeypatch):
    """Ray as a plain `import ray` leaves it on Linux. Yields where each `init` would listen."""
    with private_ray():
        import ray

        addresses, address = [], ray.util.get_node_ip_address
        monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", True)
        monkeypatch.setattr(
            "ray._private.services.node_ip_address_from_perspective", lambda *_: "the network"
        )
        monkeypatch.setattr(ray, "init", lambda **_: addresses.append(address()))
        monkeypatch.setattr(ray, "shutdown", mock.Mock())
        yield ray, addresses


def test_a_private_ray_is_on_loopback_and_the_users_own_is_left_alone(imported_earlier):
    ray, addresses = imported_earlier
    with connected(1):
        pass
    ray.init()
    with mock.patch.dict(os.environ, RAY_ADDRESS="auto"), connected(1):
        pass
    assert addresses == ["127.0.0.1", "the network", "the network"]


def test_a_ray_that_cannot_be_kept_there_is_not_started(imported_earlier, monkeypatch):
    monkeypatch.delattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER")
    with pytest.raises(RuntimeError, match="from listening on the network"), connected(1):
        pass
    assert imported_earlier[1] == []
