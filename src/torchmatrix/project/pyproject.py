"""The requirements in a pyproject.toml: the standard tables, and those of uv, Poetry and PDM."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.errors import ExceptionGroup
from packaging.utils import canonicalize_name

from torchmatrix.model.dependencies import (
    PYPI,
    Dependencies,
    Dependency,
    Index,
    Parts,
    UnisolatedBuild,
)
from torchmatrix.model.errors import InputError
from torchmatrix.project.backend import built_metadata
from torchmatrix.project.lines import (
    absolute,
    at,
    dependency,
    expanded,
    for_choice,
    from_git_table,
    from_url,
    index_at,
    login_prefix,
    name_pattern,
    origin_of,
    read_toml,
    shown,
)
from torchmatrix.project.manifests import declared
from torchmatrix.project.uv_config import indexes_in_table, indexes_in_variables

_ALWAYS = Parts()


class Pyproject:
    """A folder that has only a setup.py counts as one with an empty file."""

    def __init__(self, folder: Path, inline: tuple[Path, dict[str, Any]] | None = None) -> None:
        """`inline` is a script, with what its header has in place of such a file."""
        path = folder / "pyproject.toml"
        self.folder, self._is_inline = folder, inline is not None
        self.path, self.content = inline or (path, read_toml(path) if path.is_file() else {})
        self.tools = at(self.content, "tool")

    @property
    def is_static(self) -> bool:
        """Return whether the requirements can be known without running the build backend."""
        project = at(self.content, "project")
        if project and not at(self.tools, "poetry"):
            return not {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ()))
        config = self.folder / "setup.cfg"
        has_setup = (self.folder / "setup.py").is_file() or (
            config.is_file() and b"install_requires" in config.read_bytes()
        )
        return bool(at(self.tools, "poetry")) or not has_setup

    @property
    def name(self) -> str:
        name = declared(self.path).name
        return canonicalize_name(
            name if name or self.is_static else built_metadata(self.folder)["Name"]
        )

    def parts(self, *, may_build: bool = True) -> dict[Parts, list[str]]:
        """Return the requirements of each extra and group.

        Those that are always needed are under the empty `Parts()`.
        """
        project = at(self.content, "project")
        parts = {_ALWAYS: list(project.get("dependencies", ()))}
        for name, texts in at(project, "optional-dependencies").items():
            parts[_extra(name)] = list(texts)
        if may_build and not self.is_static:
            parts = _by_extra(built_metadata(self.folder).get_all("Requires-Dist", []))
        for name, texts in self._groups():
            parts.setdefault(Parts(groups=(canonicalize_name(name),)), []).extend(texts)
        if at(self.tools, "poetry"):
            parts |= {
                part: texts for part, texts in self._of_poetry().items() if not parts.get(part)
            }
        return parts

    def default_groups(self) -> Parts:
        """Return the groups that the project's own tool installs without being asked."""
        names = [name for name, _ in self._groups()]
        if poetry := at(self.tools, "poetry"):
            groups = at(poetry, "group")
            names += [*groups, "dev"] if "dev-dependencies" in poetry else groups
            names = [name for name in names if not at(groups, name).get("optional")]
        elif not at(self.tools, "pdm"):
            uv_defaults = at(self.tools, "uv").get(
                "default-groups", ["dev"] if "uv" in self.tools else []
            )
            names = [name for name in names if uv_defaults == "all" or name in uv_defaults]
        return Parts(groups=tuple(map(canonicalize_name, names)))

    def read(self, choice: Parts, *, with_groups: bool = True) -> Dependencies:
        """Return the project's dependencies, including the chosen extras and groups.

        Without `with_groups` its default groups are left out, as when another project depends on
        it.
        """
        parts, choice = self.parts(), choice + (self.default_groups() if with_groups else _ALWAYS)
        own_name = self.name
        waiting = [
            _ALWAYS,
            *map(_extra, choice.extras),
            *(Parts((), (group,)) for group in choice.groups),
        ]
        packages: list[Dependency] = []
        # The list grows during the loop when an extra names other extras of the same project.
        for part in waiting:
            for package in map(self.parsed, parts.get(part, ())):
                if own_name and package.name == own_name:
                    waiting += [
                        extra for extra in map(_extra, package.extras) if extra not in waiting
                    ]
                else:
                    package = replace(package, marker=for_choice(package.marker, choice))
                    packages += self._from_its_sources(package, choice)
        settings = self.settings()
        files = [] if self.is_static else [self.folder / name for name in ("setup.py", "setup.cfg")]
        return settings + Dependencies(tuple(packages), files=tuple(filter(Path.is_file, files)))

    def settings(self) -> Dependencies:
        """Return what applies to all of its packages: indexes, overrides, constraints, Python."""
        uv = at(self._with_workspace()[-1].tools, "uv")
        overrides = at(self.tools, "pdm", "resolution", "overrides").items()
        texts = [
            f"{name}=={text}" if text[:1].isdigit() else name + text
            for name, text in overrides
            if "/" not in text
        ]
        limits = [
            replace(self.parsed(text), role="override")
            for text in (*uv.get("override-dependencies", ()), *texts)
            if isinstance(text, str)
        ]
        limits += [
            replace(self.parsed(text), role="constraint")
            for text in uv.get("constraint-dependencies", ())
        ]
        python = at(self.content, "project").get("requires-python", "")
        if not python and at(
            self.tools,
            "poetry",
            "dependencies",
        ).get("python"):
            python = str(self._poetry().python_constraint)
        return Dependencies(
            packages=tuple(limits),
            indexes=tuple(index for index in self._indexes() if not index.is_explicit),
            prereleases=uv.get("prerelease") == "allow",
            files=(self.path,) if self.content else (),
            pythons=(python,) if python else (),
            unisolated=tuple(_unisolated(uv)),
        )

    def parsed(self, text: str) -> Dependency:
        # Translate PDM's spellings, and drop a local version, which Poetry allows in a range.
        text, editable = re.subn(r"^-e +", "", text.replace("file:///${PROJECT_ROOT}/", "file:"))
        text = re.sub(r"(?<=[<>~])(=?[\d.]+)\+[\w.]+", r"\1", text)
        name = re.findall(r"^[\w.-]*", text.strip())[0]
        file = self.path if self.is_static else self.folder / "setup.py"
        origin = shown(self.path)
        if file.is_file():
            origin = origin_of(file, rf"""(^|["']){name_pattern(name)}""")
        return replace(dependency(text, origin, self.folder), is_editable=bool(editable))

    def _groups(self) -> Iterator[tuple[str, list[str]]]:
        groups = at(self.content, "dependency-groups")
        try:
            yield from ((name, list(resolve_dependency_groups(groups, name))) for name in groups)
        except ExceptionGroup as errors:
            cause = str(errors.exceptions[0]).splitlines()[0]
            raise InputError(f"{shown(self.path)}: in [dependency-groups], {cause}") from None
        yield from at(self.tools, "pdm", "dev-dependencies").items()
        if dev := at(self.tools, "uv").get("dev-dependencies"):
            yield "dev", dev

    def _poetry(self) -> Any:
        """Return the package as Poetry reads it, since Poetry has its own syntax for versions."""
        from poetry.core.factory import Factory

        try:
            return Factory().create_poetry(self.folder).package
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{shown(self.path)}: {' '.join(str(error).split())}") from None

    def _of_poetry(self) -> dict[Parts, list[str]]:
        def text_of(requirement: Any) -> str:
            line = str(requirement.to_pep_508(False))
            return f"-e {line}" if getattr(requirement, "develop", False) else line

        package = self._poetry()
        always = [
            requirement
            for requirement in package.requires
            if not (requirement.is_optional() or requirement.in_extras)
        ]
        parts = {_ALWAYS: list(map(text_of, always))}
        parts |= {
            _extra(name): list(map(text_of, of_extra)) for name, of_extra in package.extras.items()
        }
        for name in package.dependency_group_names(include_optional=True) - {"main"}:
            requirements = package.dependency_group(name).dependencies
            parts[Parts(groups=(canonicalize_name(name),))] = list(map(text_of, requirements))
        return parts

    def _indexes(self) -> Iterator[Index]:
        for owner in self._with_workspace():
            yield from indexes_in_table(at(owner.tools, "uv"), owner.path)
            origin, folder = shown(owner.path), owner.folder
            for entry in at(owner.tools, "poetry").get("source", ()):
                if url := entry.get("url"):
                    name, is_explicit = entry["name"], entry.get("priority") == "explicit"
                    prefix = login_prefix("POETRY_HTTP_BASIC", name)
                    yield index_at(url, origin, folder, prefix, name=name, is_explicit=is_explicit)
            for entry in at(owner.tools, "pdm").get("source", ()):
                is_flat, is_default = entry.get("type") == "find_links", entry["name"] == "pypi"
                url = expanded(entry["url"])
                yield index_at(url, origin, folder, is_flat=is_flat, replaces_pypi=is_default)

    def _with_workspace(self) -> list["Pyproject"]:
        root = self.folder if self._is_inline else workspace_of(self.folder)
        return [self] if root == self.folder else [self, Pyproject(root)]

    def _from_its_sources(self, package: Dependency, choice: Parts) -> list[Dependency]:
        """Tie a package to the sources that the project names for it.

        PyPI may have a stranger's package of the same name.
        """
        for owner in self._with_workspace():
            if sources := [
                source for source in owner._sources(package.name) if _applies(source, choice)
            ]:
                tied = [self._from_source(package, source, owner.folder) for source in sources]
                # If every source is an index with a marker, the plain package applies where none of
                # those markers holds.
                is_open = all("marker" in source and "index" in source for source in sources)
                return [*tied, package] if is_open else tied
        return [package]

    def _sources(self, name: str) -> Iterator[dict[str, Any]]:
        poetry = at(self.tools, "poetry")
        groups = [at(group, "dependencies") for group in at(poetry, "group").values()]
        tables = [at(self.tools, "uv", "sources"), at(poetry, "dependencies"), *groups]
        for number, table in enumerate(tables):
            for entries in (
                value for key, value in table.items() if canonicalize_name(key) == name
            ):
                for entry in entries if isinstance(entries, list) else [entries]:
                    if number == 0:
                        yield entry
                    elif isinstance(entry, dict) and "source" in entry:
                        yield {"index": entry["source"]}

    def _from_source(self, package: Dependency, source: dict[str, Any], folder: Path) -> Dependency:
        markers = filter(None, (package.marker, source.get("marker")))
        package = replace(package, marker=" and ".join(f"({marker})" for marker in markers))
        if name := source.get("index"):
            named = (*self._indexes(), *indexes_in_variables())
            indexes = {"pypi": Index(PYPI)} | {index.name.lower(): index for index in named}
            if name.lower() not in indexes:
                raise InputError(f'{package.origin}: the file has no index named "{name}"')
            return replace(package, index=indexes[name.lower()])
        if source.get("workspace"):
            return replace(package, path=self._member(package), is_editable=True)
        if path := source.get("path"):
            is_editable = bool(source.get("editable"))
            return replace(package, path=absolute(folder / path), is_editable=is_editable)
        if source.get("git"):
            return from_git_table(package, source, folder)
        return from_url(package, source["url"], folder)

    def _member(self, package: Dependency) -> Path:
        root = workspace_of(self.folder)
        patterns = at(Pyproject(root).tools, "uv", "workspace").get("members", ())
        for folder in (root, *(member for pattern in patterns for member in root.glob(pattern))):
            if canonicalize_name(declared(folder / "pyproject.toml").name) == package.name:
                return absolute(folder)
        raise InputError(f"{package.origin}: the workspace has no member {package.name}")


def workspace_of(project: Path) -> Path:
    """Return the root of the uv workspace that the project belongs to, or else the project."""
    is_alone = (project / "uv.lock").exists() or not (project / "pyproject.toml").is_file()
    for folder in () if is_alone else project.parents:
        if (manifest := folder / "pyproject.toml").is_file():
            uv = at(read_toml(manifest), "tool", "uv", "workspace")
            members, excluded = (
                {absolute(path) for pattern in uv.get(key, ()) for path in folder.glob(pattern)}
                for key in ("members", "exclude")
            )
            return folder if project in members - excluded else project
    return project


def _unisolated(uv: dict[str, Any]) -> Iterator[UnisolatedBuild]:
    """Yield the packages that uv is told to build with more than their own build requirements."""
    extras, variables = at(uv, "extra-build-dependencies"), at(uv, "extra-build-variables")
    names = [*uv.get("no-build-isolation-package", ()), *extras, *variables]
    for name in dict.fromkeys([*names, *(["*"] if uv.get("no-build-isolation") else [])]):
        needs = (
            entry if isinstance(entry, str) else entry["requirement"]
            for entry in extras.get(name, ())
        )
        settings = tuple(f"{key}={value}" for key, value in at(variables, name).items())
        yield UnisolatedBuild(canonicalize_name(name), tuple(needs), settings)


def _extra(name: str) -> Parts:
    return Parts(extras=(canonicalize_name(name),))


def _by_extra(texts: list[str]) -> dict[Parts, list[str]]:
    parts: dict[Parts, list[str]] = {_ALWAYS: []}
    for text in texts:
        extra = re.search(r"""\bextra *== *["']([^"']+)""", text)
        parts.setdefault(_extra(extra[1]) if extra else _ALWAYS, []).append(text)
    return parts


def _applies(source: dict[str, Any], choice: Parts) -> bool:
    limits = (("extra", choice.extras), ("group", choice.groups))
    return all(canonicalize_name(source[key]) in chosen for key, chosen in limits if key in source)
