"""Runs a workflow's own steps. GitHub's actions, which need GitHub, are played by copying."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from support.cli import ROOT


class Context(dict):
    """As in an expression, what is missing is empty."""

    def __getattr__(self, name):
        value = self.get(name, {})
        return Context(value) if isinstance(value, dict) else value

    def __str__(self):
        return ""


def evaluate(expression, context):
    python = re.sub(r"!(?!=)", " not ", expression).replace("&&", " and ").replace("||", " or ")
    names = {name: getattr(Context(context), name) for name in ("github", "inputs", "vars")}
    names |= {name: getattr(Context(context), name) for name in ("steps", "matrix", "needs")}
    python = re.sub(r"\.(\w+(?:-\w+)+)", r'["\1"]', python)  # as in inputs.lock-only
    return eval(f"({python})", {"cancelled": lambda: False, **names})


def filled(text, context):
    return re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(evaluate(found[1], context)), str(text))


def checkout(into):
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, into / name)
    return into


def run_steps(steps, folder, context, env, store):
    """Gives each step's exit status by its name, and the steps' outputs."""
    temp = folder.with_name(f"{folder.name}-temp")
    temp.mkdir()
    context, statuses = {**context, "steps": {}}, {}
    files = {f"GITHUB_{name}": temp / name for name in ("OUTPUT", "PATH", "STEP_SUMMARY")}
    files["GITHUB_PATH"].touch()
    for number, step in enumerate(steps):
        condition = step.get("if", "").strip("${} ")
        if not (evaluate(condition, context) if condition else not any(statuses.values())):
            continue
        if "uses" in step:
            given = {key: filled(value, context) for key, value in step["with"].items()}
            _play(step["uses"].partition("@")[0], given, folder, store)
            continue
        files["GITHUB_OUTPUT"].write_text("")
        own = {k: filled(v, context) for k, v in {**env, **step.get("env", {})}.items()}
        path = os.pathsep.join([*files["GITHUB_PATH"].read_text().split(), os.environ["PATH"]])
        everything = {**os.environ, **own, **files, "PATH": path, "RUNNER_TEMP": temp}
        status = subprocess.call(
            ["bash", "-eo", "pipefail", "-c", step["run"]], cwd=folder, env=everything
        )
        statuses[step.get("name", number)] = 0 if step.get("continue-on-error") else status
        outputs = dict(
            line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines()
        )
        outcome = "failure" if status else "success"
        context["steps"][step.get("id")] = {"outputs": outputs, "outcome": outcome}
    return statuses, context["steps"]


def _play(action, given, folder, store):
    path = folder / given.get("path", "")
    artifacts = list(store.glob(given.get("pattern", "x")))
    copies = {
        "actions/checkout": [],
        "actions/upload-artifact": [(path, store / given.get("name", ""))],
        # A single artifact gets no folder of its own.
        "actions/download-artifact": [
            (each, path / each.name if len(artifacts) > 1 else path) for each in artifacts
        ],
        "actions/cache/save": [(path, store / "cache")],
        "actions/cache/restore": [(store / "cache", path)],
    }
    for source, target in copies[action]:
        if Path(source).exists():
            shutil.copytree(source, target, dirs_exist_ok=True)
