"""Runs `bench --ray` on two Ray nodes, and kills one in mid-run. Start it under `unshare --net`."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
SET_FLAGS, UP = 0x8914, 1


def main():
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
    # That server asks cloud metadata services where it runs, even with statistics turned off.
    Node.start_api_server = lambda *_, **__: None
    cluster = Cluster()
    size = {"num_cpus": 2, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    cluster.add_node(include_dashboard=False, **size)
    doomed = cluster.add_node(num_gpus=0, **size)
    try:
        command = [sys.executable, "-m", "torchmatrix", "bench", "--ray", cluster.address]
        process = subprocess.Popen([*command, *sys.argv[1:]])
        started = Path(os.environ["TORCHMATRIX_CACHE"], "torchmatrix-cache/scratch")
        while len(shards := list(started.glob("*/work"))) < 2 or not any(
            started.glob("*/run/run.json")
        ):
            assert process.poll() is None
            time.sleep(0.05)
        print(f"Killing a node, with {len(shards)} shards under way", flush=True)
        cluster.remove_node(doomed, allow_graceful=False)
        return process.wait(400)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    sys.exit(main())
