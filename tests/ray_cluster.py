"""Runs a command against a two-node Ray cluster on loopback, and kills one node while the command is at work.

usage: ray_cluster.py STORE COMMAND...    The cluster's address is added to the command.
"""

import subprocess
import sys
import time
from pathlib import Path

from ray.cluster_utils import Cluster

store, *command = sys.argv[1:]
node = {"num_cpus": 1, "object_store_memory": 100 << 20}
# By default Ray takes 15 s to give a node up.
quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}
cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False, "_system_config": quick})
doomed = cluster.add_node(**node)
try:
    process = subprocess.Popen([*command, "--ray", cluster.address])
    while process.poll() is None and not any(Path(store).glob("[!.]*/[!.]*/finding.json")):
        time.sleep(0.05)
    assert process.poll() is None, "the campaign ended before a node was lost"
    cluster.remove_node(doomed, allow_graceful=False)
    sys.exit(process.wait())
finally:
    cluster.shutdown()
