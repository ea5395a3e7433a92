import pytest

from tests.distributed import forked_workers
from tests.distributed.cluster import private_ray


@pytest.fixture(scope="module")
def ray():
    """A Ray that the user has started."""
    with private_ray(), forked_workers.runtime_env() as runtime_env:
        import ray

        local = {"address": "local", "include_dashboard": False, "num_cpus": 2}
        ray.init(**local, log_to_driver=False, runtime_env=runtime_env)
        yield ray
        ray.shutdown(wait_for_processes=True)
