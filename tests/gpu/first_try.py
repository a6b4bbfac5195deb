"""Checks that ordinary GPU scripts get the right answers with no edit and no choice of device."""

import json
import subprocess
from dataclasses import replace

from box import NOT_RUN, WORKLOADS, Report, is_skipped, judgement

SAFE, NOT_SAFE = 0, 4  # These are the exit statuses of upgrade.
# Each script has the edit that plants a fault in it.
SCRIPTS = {
    "image_classifier.py": ("model.eval()", "model.train()"),
    "language_model.py": ("batch[:, 1:]", "batch[:, :-1]"),
}


def first_try(box):
    for script, fault in SCRIPTS.items():
        project = _new_project(box, script)
        yield from _bench(project, script)
        yield from _upgrade(project, script, fault)


def _new_project(box, script):
    """Return a box whose folder holds only the script and a matrix file."""
    folder = box.folder / script.removesuffix(".py")
    folder.mkdir()
    source = (WORKLOADS / script).read_text(encoding="utf-8")
    (folder / script).write_text(source.replace('"cuda"', f'"{box.device}"'), encoding="utf-8")
    # The upgrade of a CUDA build that finds no GPU is never safe, so a rehearsal has no CUDA.
    keys = {key: value for key, value in box.keys.items() if box.on_gpu or key != "cuda"}
    builds = {"a": keys, "twin": keys, "wrong": {**keys, "env": {"LEARNING_RATE": 0}}}
    (folder / "matrix.yaml").write_text(json.dumps({"builds": builds, "writable": box.writable}))
    return replace(box, folder=folder)


def _bench(project, script):
    flags = f"--workload=loop:{script}", "--out=results/bench", "--budget=20"
    _, printed = project.torchmatrix("bench", "matrix", *flags)
    assert (project.folder / "results/bench/comparison.json").exists(), printed[-3000:]
    report = Report(project.folder / "results/bench")

    cases = {case["device"]: case["name"] for case in report.run["cases"]}
    cells = {device: report.cell("a", case) for device, case in cases.items()}
    tried = [device for device, cell in cells.items() if not is_skipped(cell)]
    outcomes = {device: cell["outcome"] for device, cell in cells.items()}
    yield f"{script} runs on its own device alone", tried == [project.device], outcomes

    case = cases[project.device]
    twin, wrong = (report.cell(build, case) for build in ("twin", "wrong"))
    judged = judgement(twin)
    is_timed = bool(twin["timing"])
    yield (
        f"bench times {script} and raises no alarm",
        is_timed and judged["kind"] == "agree",
        judged,
    )
    judged = judgement(wrong)
    yield f"bench finds a dead learning rate in {script}", judged["kind"] == "differs", judged


def _commit(folder):
    (folder / "requirements.txt").write_text("torch\nnumpy\n")
    (folder / ".gitignore").write_text("*.log\nresults/\n")
    git = ["git", "-c", "user.name=torchmatrix", "-c", "user.email=torchmatrix@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=Add the script"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True, capture_output=True)


def _upgrade(project, script, fault):
    """Check two pull requests, of which one is harmless and the other has the fault."""
    if project.keys["source"] == "existing":
        reason = "upgrade --base installs its sides, which --python, --image and the pack cannot do"
        yield f"upgrade judges changes to {script}", NOT_RUN, reason
        return
    _commit(project.folder)
    path = project.folder / script
    source = path.read_text(encoding="utf-8")

    def upgrade(changed_source, *flags):
        path.write_text(changed_source, encoding="utf-8")
        workload = f"--workload=loop:{script}"
        return project.torchmatrix("upgrade", "matrix", "a", "--base=HEAD", workload, *flags)

    status, printed = upgrade(source.replace("learning_rate", "step_size"), "--budget=30")
    yield f"upgrade calls a renamed variable in {script} safe", status == SAFE, printed[-3000:]
    status, printed = upgrade(source.replace(*fault))
    yield f"upgrade finds a planted fault in {script}", status == NOT_SAFE, printed[-3000:]
