"""What differs between two builds, and what in one build is known to cost time."""

import re
from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from torchmatrix.model.case import spelled
from torchmatrix.model.explanation import BuildDifference
from torchmatrix.model.run import BuildRecord, Host, Profile

_FLAG = re.compile(r"(?<![\w-])(-O\w+|-march=\S+|-mtune=\S+|-mavx\w*|-ffast-math|-flto\S*)")
_COMPILER = re.compile(r"- ((?:GCC|clang|MSVC|Intel)\S* [\d.]+)")
_SWITCH = re.compile(r"\b(USE_(?:FBGEMM|NNPACK|XNNPACK|OPENMP|KLEIDIAI))\b(?:=(\w+))?")
_NUMERIC = re.compile(
    r"(numpy|scipy|mkl|libopenblas|blis|sleef|llvm-openmp|intel-openmp|libgomp|triton"
    r"|torch[a-z]+|transformers|timm|tokenizers|intel.extension.for.pytorch)"
)
# What torch and Python bring along to install, download, lock files or print.
_NO_PART_IN_A_STEP = re.compile(
    r"filelock|fsspec|jinja2|markupsafe|networkx|typing.extensions|setuptools|pip|wheel|packaging"
    r"|ca-certificates|certifi|openssl|tzdata|readline|ncurses|tk|bzip2|xz|zstd|icu|pybind11[\w-]*"
    r"|lib(sqlite|uuid|xcrypt|nsl|expat|ffi|lzma|zlib|xml2[\w-]*|iconv)|ld_impl[\w-]*|python_abi"
)
_NONE = "none"


def differences(ours: BuildRecord, theirs: BuildRecord) -> tuple[BuildDifference, ...]:
    if not (ours.fingerprint and theirs.fingerprint):
        return ()
    mine, other = _facts(ours), _facts(theirs)
    found = [
        BuildDifference(what, mine.get(what, _NONE), other.get(what, _NONE))
        for what in {**mine, **other}
        if mine.get(what) != other.get(what)
    ]
    # Not every build records its commit.
    found = [each for each in found if each.what != "commit" or _NONE not in vars(each).values()]
    versions = [_versions(build) for build in (ours, theirs)]
    changed = [
        BuildDifference(name, version, versions[1][name])
        for name, version in versions[0].items()
        if versions[1].get(name, version) != version and name != "torch"
    ]
    # Those that compute come first, since a short report shows only the start.
    return (*found, *sorted(changed, key=lambda each: not _NUMERIC.fullmatch(each.what)))


def package_changes(old: BuildRecord, new: BuildRecord) -> dict[str, tuple[str, str]]:
    """Return the old and new versions of Python and of the packages that differ, except torch.

    A side that lacks a package has an empty version.
    """

    def versions(build: BuildRecord) -> dict[str, str]:
        found = build.fingerprint.packages if build.fingerprint else {}
        found = {canonicalize_name(n): v for n, v in found.items() if ":" not in n and n != "torch"}
        return {"Python": build.fingerprint.python if build.fingerprint else "", **found}

    before, after = versions(old), versions(new)
    pairs = {
        name: (before.get(name, ""), after.get(name, "")) for name in sorted({*before, *after})
    }
    is_known = old.fingerprint and new.fingerprint
    return {name: pair for name, pair in pairs.items() if is_known and pair[0] != pair[1]}


def can_matter(found: BuildDifference) -> bool:
    return not _NO_PART_IN_A_STEP.fullmatch(found.what)


def _versions(build: BuildRecord) -> dict[str, str]:
    packages = build.fingerprint.packages if build.fingerprint else {}
    found = {name.removeprefix("conda:"): text.split()[0] for name, text in packages.items()}
    return {name: text for name, text in found.items() if name not in ("python", "pytorch")}


def _facts(build: BuildRecord) -> dict[str, str]:
    found = build.fingerprint
    assert found
    compiler = _COMPILER.search(found.config)
    switches = {name: value in ("", "ON", "1") for name, value in _SWITCH.findall(found.config)}
    facts = {
        "torch": found.torch,
        "BLAS": found.blas,
        "OpenMP": " + ".join(found.openmp),
        "oneDNN": found.onednn,
        "allocator": found.allocator,
        "instruction set": found.isa,
        "threads": found.threads,
        "cores allowed": found.affinity,
        "frontend": build.frontend,
        "Intel's extension": found.extension,
        "CUDA": found.cuda,
        "cuDNN": found.cudnn,
        **{name: spelled(value) for name, value in build.options.items()},
        **found.environment,
        **build.env,
        "commit": found.commit and found.commit[:12],
        "Python": found.python,
        "compiler": compiler and compiler[1],
        "compiler flags": " ".join(sorted(set(_FLAG.findall(found.config)))),
        **{name: "on" for name, is_on in switches.items() if is_on},
    }
    return {what: str(value) for what, value in facts.items() if value}


def hazards(build: BuildRecord, host: Host, profiles: Sequence[Profile]) -> Iterator[str]:
    found = build.fingerprint
    if found is None:
        return
    own = [profile for profile in profiles if profile.build == build.name]
    if len(found.openmp) > 1:
        yield f"two OpenMP runtimes are loaded ({' and '.join(found.openmp)}), and may both spin"
    if found.blas_threading == "pthreads" and found.openmp:
        yield "its OpenBLAS has its own threads, which compete with OpenMP's"
    is_off = build.options.get("onednn") is False or any(not profile.onednn for profile in own)
    if is_off or (found.config and not found.onednn):
        yield "oneDNN is off, so convolutions take a slower path"
    if found.blas == "mkl" and "AMD" in host.cpu:
        yield "MKL chooses slower kernels for some routines on an AMD CPU"
    if found.foreign_libraries:
        foreign = ", ".join(found.foreign_libraries)
        yield f"LD_LIBRARY_PATH brings in {foreign}, from outside the build"
    driver = found.gpu.driver if found.gpu else None
    for library in found.cuda_libraries or ():
        loaded = re.fullmatch(r"libcuda\.so\.(\d{3}\.[\d.]+)", library)
        if loaded and driver and loaded[1] != driver:
            yield f"it loads {library}, a compatibility library, in place of the driver's {driver}"
    threads = max([profile.threads for profile in own] or [found.threads or 0])
    if threads > (cores := min(host.quota or host.cores, host.cores)):
        yield f"it runs {threads} threads on {cores:g} cores"
    if share := max((p.denormals for p in own if not p.flush_denormal), default=0):
        yield f"{share * 100:.2g}% of the weights and inputs are denormal, and are not flushed"
