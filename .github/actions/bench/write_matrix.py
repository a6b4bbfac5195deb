"""Prints the action's inputs as a matrix file. It is JSON, in which any text stays text."""

import json
import os
from pathlib import Path

env = os.environ
if not (env["WORKLOAD"] and (env["BASELINE"] or env["BASE"])):
    raise SystemExit("error: this action needs workload with baseline or base, or else matrix")
is_file = env["WORKLOAD"].endswith(".py") and ":" not in env["WORKLOAD"]
workload = {"file": str(Path(env["WORKLOAD"]).absolute())} if is_file else {"name": env["WORKLOAD"]}
if env["REQUIREMENTS"]:
    workload["requirements"] = str(Path(env["REQUIREMENTS"]).absolute())
builds = {
    name: {"source": env["SOURCE"], "torch": env[name.upper()]}
    for name in ("baseline", "candidate")
}
matrix = {
    "builds": {f"cpu-{env['SOURCE']}": {"source": env["SOURCE"]}} if env["BASE"] else builds,
    "workloads": [workload],
    "mounts": [str(Path(line).absolute()) for line in env["MOUNTS"].splitlines() if line],
    "gate": {"threshold": env["THRESHOLD"] or "10%"},
}
kind = env["WORKLOAD"].partition(":")[0]
if kind in ("loop", "pytest", "tests") and env["REQUIREMENTS"]:
    raise SystemExit(f"error: {kind}: takes the project's dependencies; for others, give a matrix")
if kind in ("loop", "pytest", "tests", "script", "command") and not env["REQUIREMENTS"]:
    del matrix["workloads"]  # bench.sh passes it as a flag
print(json.dumps(matrix, ensure_ascii=False))
