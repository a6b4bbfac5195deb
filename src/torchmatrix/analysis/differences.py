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
# torch and Python bring these packages along only to install, download, lock files or print.
_NO_PART_IN_A_STEP = re.compile(
    r"filelock|fsspec|jinja2|markupsafe|networkx|typing.extensions|setuptools|pip|wheel|packaging"
    r"|ca-certificates|certifi|openssl|tzdata|readline|ncurses|tk|bzip2|xz|zstd|icu|pybind11[\w-]*"
    r"|lib(sqlite|uuid|xcrypt|nsl|expat|ffi|lzma|zlib|xml2[\w-]*|iconv)|ld_impl[\w-]*|python_abi"
)
_NONE = "none"
ALLOCATOR, INSTRUCTION_SET = "allocator", "instruction set"


def differences(ours: BuildRecord, theirs: BuildRecord) -> tuple[BuildDifference, ...]:
    if not (ours.fingerprint and theirs.fingerprint):
        return ()
    our_facts, their_facts = _facts(ours), _facts(theirs)
    of_facts = [
        BuildDifference(what, our_facts.get(what, _NONE), their_facts.get(what, _NONE))
        for what in {**our_facts, **their_facts}
        if our_facts.get(what) != their_facts.get(what)
    ]
    # Not every build records its commit, so a missing one is no difference.
    of_facts = [
        difference
        for difference in of_facts
        if difference.what != "commit" or _NONE not in vars(difference).values()
    ]
    versions = [_versions(build) for build in (ours, theirs)]
    of_packages = [
        BuildDifference(name, version, versions[1][name])
        for name, version in versions[0].items()
        if versions[1].get(name, version) != version and name != "torch"
    ]
    # Numerical packages come first, since a short report shows only the start of the list.
    return (
        *of_facts,
        *sorted(of_packages, key=lambda difference: not _NUMERIC.fullmatch(difference.what)),
    )


def package_changes(old: BuildRecord, new: BuildRecord) -> dict[str, tuple[str, str]]:
    """Return the old and new versions of Python and of the packages that differ, except torch.

    A side that lacks a package has an empty version.
    """

    def versions(build: BuildRecord) -> dict[str, str]:
        packages = build.fingerprint.packages if build.fingerprint else {}
        packages = {
            canonicalize_name(name): version
            for name, version in packages.items()
            if ":" not in name and name != "torch"
        }
        return {"Python": build.fingerprint.python if build.fingerprint else "", **packages}

    before, after = versions(old), versions(new)
    pairs = {
        name: (before.get(name, ""), after.get(name, "")) for name in sorted({*before, *after})
    }
    is_known = old.fingerprint and new.fingerprint
    return {name: pair for name, pair in pairs.items() if is_known and pair[0] != pair[1]}


def can_matter(difference: BuildDifference) -> bool:
    return not _NO_PART_IN_A_STEP.fullmatch(difference.what)


def _versions(build: BuildRecord) -> dict[str, str]:
    packages = build.fingerprint.packages if build.fingerprint else {}
    versions = {name.removeprefix("conda:"): text.split()[0] for name, text in packages.items()}
    return {name: text for name, text in versions.items() if name not in ("python", "pytorch")}


def _facts(build: BuildRecord) -> dict[str, str]:
    fingerprint = build.fingerprint
    assert fingerprint
    compiler = _COMPILER.search(fingerprint.config)
    switches = {
        name: value in ("", "ON", "1") for name, value in _SWITCH.findall(fingerprint.config)
    }
    facts = {
        "torch": fingerprint.torch,
        "BLAS": fingerprint.blas,
        "OpenMP": " + ".join(fingerprint.openmp),
        "oneDNN": fingerprint.onednn,
        ALLOCATOR: fingerprint.allocator,
        INSTRUCTION_SET: fingerprint.isa,
        "threads": fingerprint.threads,
        "cores allowed": fingerprint.affinity,
        "frontend": build.frontend,
        "Intel's extension": fingerprint.extension,
        "CUDA": fingerprint.cuda,
        "cuDNN": fingerprint.cudnn,
        **{name: spelled(value) for name, value in build.options.items()},
        **fingerprint.environment,
        **build.env,
        "commit": fingerprint.commit and fingerprint.commit[:12],
        "Python": fingerprint.python,
        "compiler": compiler and compiler[1],
        "compiler flags": " ".join(sorted(set(_FLAG.findall(fingerprint.config)))),
        **{name: "on" for name, is_on in switches.items() if is_on},
    }
    return {what: str(value) for what, value in facts.items() if value}


def hazards(build: BuildRecord, host: Host, profiles: Sequence[Profile]) -> Iterator[str]:
    fingerprint = build.fingerprint
    if fingerprint is None:
        return
    own_profiles = [profile for profile in profiles if profile.build == build.name]
    if len(fingerprint.openmp) > 1:
        yield (
            f"two OpenMP runtimes are loaded ({' and '.join(fingerprint.openmp)}), "
            "and may both spin"
        )
    if fingerprint.blas_threading == "pthreads" and fingerprint.openmp:
        yield "its OpenBLAS has its own threads, which compete with OpenMP's"
    is_off = build.options.get("onednn") is False or any(
        not profile.onednn for profile in own_profiles
    )
    if is_off or (fingerprint.config and not fingerprint.onednn):
        yield "oneDNN is off, so convolutions take a slower path"
    if fingerprint.blas == "mkl" and "AMD" in host.cpu:
        yield "MKL chooses slower kernels for some routines on an AMD CPU"
    if fingerprint.foreign_libraries:
        foreign = ", ".join(fingerprint.foreign_libraries)
        yield f"LD_LIBRARY_PATH brings in {foreign}, from outside the build"
    driver = fingerprint.gpu.driver if fingerprint.gpu else None
    for library in fingerprint.cuda_libraries or ():
        loaded = re.fullmatch(r"libcuda\.so\.(\d{3}\.[\d.]+)", library)
        if loaded and driver and loaded[1] != driver:
            yield f"it loads {library}, a compatibility library, in place of the driver's {driver}"
    threads = max([profile.threads for profile in own_profiles] or [fingerprint.threads or 0])
    if threads > (cores := min(host.quota or host.cores, host.cores)):
        yield f"it runs {threads} threads on {cores:g} cores"
    if share := max(
        (profile.denormals for profile in own_profiles if not profile.flush_denormal), default=0
    ):
        yield f"{share * 100:.2g}% of the weights and inputs are denormal, and are not flushed"
