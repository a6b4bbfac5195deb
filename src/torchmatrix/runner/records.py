"""Builds and cases as a stored run describes them: no credential, and no path of this host."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from torchmatrix.builder.prepared import FailedBuild, Prepared, ReadyBuild
from torchmatrix.model.build import Build, Resolved
from torchmatrix.model.case import Case
from torchmatrix.model.devices import DEVICES, GPU, devices_with
from torchmatrix.model.engine import Engine
from torchmatrix.model.names import digest
from torchmatrix.model.run import BuildRecord, CaseRecord, Host
from torchmatrix.model.secrets import shown_value, without_secrets
from torchmatrix.sources import source_of
from torchmatrix.system.paths import asset, file_digest


def devices_of(prepared: Prepared) -> tuple[str, ...]:
    """Return the devices that a build runs on.

    An existing build that does not say `cuda` is a CUDA build only where it finds a GPU.
    """
    has_gpu = isinstance(prepared, ReadyBuild) and prepared.fingerprint.gpu
    return devices_with(gpu=prepared.build.cuda or has_gpu)


def host_record(ready: ReadyBuild, engine: Engine) -> Host:
    return Host(**vars(ready.probed.machine), engine=engine.describe())


def build_records(prepared: Sequence[Prepared], allocator: str) -> tuple[BuildRecord, ...]:
    builds = [entry.build for entry in prepared]
    return tuple(_build_record(entry, builds, allocator) for entry in prepared)


def _build_record(prepared: Prepared, all_builds: Sequence[Build], allocator: str) -> BuildRecord:
    build = prepared.build
    in_python = replace(build, name="", frontend="python")
    twins = [candidate.name for candidate in all_builds if replace(candidate, name="") == in_python]
    record = BuildRecord(
        name=build.name,
        source=build.source,
        devices=devices_of(prepared),
        frontend=build.frontend,
        twin=twins[0] if twins and build.frontend != "python" else None,
        env=_shown(build.env),
        options=dict(build.options),
        allocator=build.allocator or allocator,
        openmp=build.openmp,
        code=build.code,
    )
    if isinstance(prepared, FailedBuild):
        return replace(record, failure=str(prepared.error))
    recipe = prepared.recipe
    return replace(
        record,
        env={**_shown(recipe.env if recipe else {}), **record.env},
        notes=_notes(prepared),
        fingerprint=prepared.fingerprint,
        recipe=recipe.key if recipe else None,
        build_seconds=prepared.seconds,
        size=prepared.install.size,
    )


def _shown(env: Mapping[str, str | None]) -> dict[str, str]:
    return {name: shown_value(name, text) for name, text in env.items() if text is not None}


def case_record(case: Case, code: str | None) -> CaseRecord:
    workload = case.workload
    arguments = {name: without_secrets(text) for name, text in workload.arguments.items()}
    if workload.requests:
        arguments["requests"] = digest([vars(request) for request in workload.requests])
    definition = digest(arguments, None if workload.folder else _built_in_code())
    return CaseRecord(
        name=case.name,
        workload=workload.name,
        device=case.device,
        values=case.shown_values,
        code=code,
        definition=definition,
        kind="built-in" if workload.is_built_in else workload.kind.stored_as,
        steps=workload.steps,
        is_script=workload.kind.is_script,
        is_server=workload.kind.is_server,
    )


@cache
def _built_in_code() -> list[str]:
    return [file_digest(path) for path in sorted(asset("harness/workloads").glob("*.py"))]


def _notes(ready: ReadyBuild) -> tuple[str, ...]:
    notes = [ready.resolved.substitution] if ready.resolved.substitution else []
    if source_of(ready.build).compiles:
        off = "" if ready.fingerprint.onednn else ", with oneDNN off"
        notes.append(f"compiled from {_origin(ready.resolved)}{off}")
    return (*notes, ready.note) if ready.note else tuple(notes)


def _origin(resolved: Resolved) -> str:
    tree = resolved.trees["torch"]
    place = Path(tree.place).name if tree.is_local else tree.place
    return place if tree.archive else f"{place} at {(tree.ref or '')[:12]}"


def baselines(builds: Sequence[BuildRecord], configured: Mapping[str, str]) -> dict[str, str]:
    """Return the baseline for each device.

    It is the configured build if that runs on the device, or else the first build that does.
    """
    chosen = {}
    for device in DEVICES:
        able = [build for build in builds if device in build.devices]
        if device == GPU:
            able = [build for build in able if not build.gpu_problem] or able
        names = [build.name for build in able]
        if names:
            chosen[device] = configured[device] if configured.get(device) in names else names[0]
    return chosen
