"""Starting, joining and leaving Ray."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE, STDOUT
from unittest import mock

import psutil
import pytest

from kerasrl.callbacks import Callback
from kerasrl.distributed import Workers
from kerasrl.distributed.cluster import connected
from kerasrl.distributed.ray_workers import RayWorkers
from tests.distributed.cluster import Numbered, private_ray, stepped, stored
from tests.tiny import busy

pytestmark = pytest.mark.slow


def started_by(leader):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            is_its = process.pid != leader and os.getsid(process.pid) == leader
            if is_its and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process.name())
    return found


@pytest.mark.parametrize(
    "ending, said",
    [("end", "steps 220"), ("error", "returned NaN"), ("interrupt", "raised Ctrl-C")],
)
def test_a_private_ray_stays_on_loopback_and_leaves_no_process(tmp_path, ending, said):
    command = [sys.executable, Path(__file__).with_name("script.py"), ending, tmp_path]
    pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": STDOUT, "text": True}
    as_in_a_terminal = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with (
        private_ray(),
        subprocess.Popen(
            command, start_new_session=True, preexec_fn=as_in_a_terminal, **pipes
        ) as script,
    ):
        output = ""
        while "fit is over" not in output and (line := script.stdout.readline()):
            output += line
        deadline = time.monotonic() + 120  # reached only if a process stays for good
        while (left := started_by(script.pid)) and time.monotonic() < deadline:
            time.sleep(0.2)
        script.communicate("\n")
    assert said in output and "connected False" in output and "reaches out" not in output, output
    assert left == [] and script.returncode == 0
    assert any(tmp_path.glob("checkpoint-*.zip")) == (ending != "error")


@contextlib.contextmanager
def two_nodes():
    with private_ray(), contextlib.ExitStack() as stack:
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster(True, head_node_args={"num_cpus": 2, "include_dashboard": False})
        stack.callback(cluster.shutdown)
        node = cluster.add_node(num_cpus=2)
        time.sleep(5)  # until the nodes know of each other
        os.environ["RAY_ADDRESS"] = cluster.address
        yield ray, cluster, node


def test_workers_that_reserve_no_cpu_are_dealt_to_the_nodes_in_turn():
    with two_nodes() as (ray, _, _), connected(0):

        class Placed:
            def start(self, packed):
                return ray.get_runtime_context().get_node_id()

        with mock.patch("kerasrl.distributed.ray_workers.Worker", Placed):
            crew, nodes = RayWorkers(ray, Workers(8), []), {}
        for worker in range(8):
            crew.hire(worker)
        while crew.is_busy():
            nodes |= {worker: node for worker, _, node in crew.answers()}
    assert nodes[0] != nodes[1] and nodes == {worker: nodes[worker % 2] for worker in range(8)}


@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_training_outlives_a_node(tmp_path, name):
    with two_nodes() as (ray, cluster, node):

        class Kill(Callback):
            interval = 200

            def on_interval(self, steps):
                if steps == 200:
                    cluster.remove_node(node, allow_graceful=False)

        def note_node(env):
            (tmp_path / f"{ray.get_runtime_context().get_node_id()}.node").touch()
            # Neither worker may reach the kill before the other has begun.
            deadline = time.monotonic() + (120 if env.steps == 0 else 0)
            while len(list(tmp_path.glob("*.node"))) < 2 and time.monotonic() < deadline:
                time.sleep(0.1)
            time.sleep(0.01)

        agent, workers = busy(name), Workers(2, send_every=8)
        env = functools.partial(Numbered, tmp_path, note_node)
        logs = agent.fit(env, 2000, workers=workers, callbacks=[Kill()], verbose=0).history
        assert len(list(tmp_path.glob("*.node"))) == 2
        assert agent.progress.steps >= 2000 and logs["worker_restarts"][-1] >= 1
        if name == "DQN":
            assert len(set(stored(agent))) == 2000 and set(stored(agent)) <= set(stepped(tmp_path))
        assert not ray.is_initialized() and cluster.head_node.remaining_processes_alive()
