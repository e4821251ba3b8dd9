"""A Ray cluster of several nodes on loopback, in a process of its own."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

# It executes one command for each line of its input. No dashboard process starts, since that one
# queries cloud metadata addresses.
_SERVER = """
import json
import sys
from unittest.mock import patch
from ray._private.node import Node
from ray.cluster_utils import Cluster

cluster = Cluster()
with patch.object(Node, "start_api_server"), patch.object(Node, "start_log_monitor"):
    for line in sys.stdin:
        if node_options := json.loads(line):
            cluster.add_node(include_dashboard=False, object_store_memory=10**8, **node_options)
        else:
            for node in list(cluster.worker_nodes):
                cluster.remove_node(node)
        print("address", cluster.address, flush=True)
cluster.shutdown()
"""


class RayCluster:
    def __init__(self, process):
        self._process, self.address = process, None

    def add_node(self, **node_options):
        """The first node is the head."""
        print(json.dumps(node_options), file=self._process.stdin, flush=True)
        lines = self._process.stdout
        self.address = next(line for line in lines if line.startswith("address")).split()[1]

    def remove_workers(self):
        self.add_node()


@contextmanager
def start_cluster(**variables):
    """Yield a cluster without nodes. Its processes get the environment `variables`."""
    # A node may declare GPUs that this machine lacks.
    environment = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"} | variables
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", _SERVER]
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as process:
        try:
            yield RayCluster(process)
        finally:
            process.stdin.close()
            process.wait()
            # The nodes that an autoscaler added are still running.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
