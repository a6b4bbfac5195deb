"""A compile: a toolchain, a wheel for each tree, and an install of the wheels without it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torchmatrix.model.build import Build, Resolved
from torchmatrix.model.errors import BuildError
from torchmatrix.model.recipe import Package, Recipe, Step, Toolchain, cuda_arguments
from torchmatrix.model.releases import matches, numbers, numpy_for, toolkit_of
from torchmatrix.model.secrets import FromHost, affects_speed, may_be_secret
from torchmatrix.sources.recipe_key import key_of

# Only the chosen BLAS is installed: PyTorch links MKL wherever it finds it.
BLAS = {
    "mkl": ("MKL", "mkl", ("mkl-devel", "mkl-include")),
    "openblas": ("OpenBLAS", "open", ("openblas * openmp*",)),
    "blis": ("BLIS", "blis", ("blis", "libblas * *blis", "liblapack")),
}
SWITCHES = {
    "onednn": "USE_MKLDNN",
    "cudnn": "USE_CUDNN",
    "magma": "USE_MAGMA",
    "xnnpack": "USE_XNNPACK",
    "llvm": "USE_LLVM",
    "native_arch": "USE_NATIVE_ARCH",
}
_BUILD_TOOLS = (
    *("build", "wheel", "setuptools<80", "cmake<4", "ninja"),
    *("packaging", "pyyaml", "requests", "six", "typing-extensions"),
)
_CONDA_CUDA = (
    *("cuda-nvcc-impl", "cuda-cuobjdump", "cuda-libraries-dev"),
    *("cuda-cupti-dev", "cuda-nvml-dev", "cuda-nvtx-dev", "cuda-profiler-api"),
)


@dataclass(frozen=True)
class _Cuda:
    """This class describes where the CUDA toolkit comes from."""

    image: str | None = None  # The name has {} in place of devel or runtime.
    system_packages: tuple[str, ...] = ()
    specs: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)


def nvidia_image(cuda: str) -> str:
    return f"nvidia/cuda:{toolkit_of(cuda).image}"


def archs_of(build: Build, cuda: str) -> str | None:
    """Return the GPU architectures that a compile is for, such as 8.0;9.0+PTX.

    Return None if the user wrote them as names, such as Ampere.
    """
    written = build.build_env.get("TORCH_CUDA_ARCH_LIST") or build.cuda_archs
    archs = (written or toolkit_of(cuda).archs).replace(";", " ").split()
    return ";".join(archs) if all(len(numbers(arch)) == 2 for arch in archs) else None


def compile_recipe(resolved: Resolved, base_image: str) -> Recipe:
    """The build's switches must have their defaults filled in."""
    build, cuda = resolved.build, _cuda(resolved)
    python = (*cuda_arguments(resolved.cuda), f"python {resolved.python}.*")
    toolchain = _toolchain(resolved, cuda, python, base_image)
    packages: list[Package] = []
    secrets = {name: text for name, text in build.build_env.items() if may_be_secret(name, text)}
    for name, tree in resolved.trees.items():
        variables = {**_variables(name, resolved), **cuda.variables, **build.build_env}
        pre_build = build.pre_build if name == "torch" else ""
        step = _compile_step(
            name,
            pre_build,
            {variable: value for variable, value in variables.items() if variable not in secrets},
        )
        # A token from the host is renewed now and then, which must not cost a compile.
        keyed = {
            variable: value
            for variable, value in variables.items()
            if affects_speed(variable) or not isinstance(value, FromHost)
        }
        earlier = packages[0].key if packages else toolchain.key
        key = key_of([_compile_step(name, pre_build, keyed)], earlier, tree.ref or tree.place)
        nccl_for = resolved.cuda if name == "torch" and _compiles_nccl(variables) else None
        packages.append(Package(name, tree, step, key, secrets, nccl_for))
    steps = (Step("The wheels.", "compiled.sh", (numpy_for(resolved.torch), *python)),)
    final = cuda.image.format("runtime") if cuda.image else base_image
    side = f"CUDA {resolved.cuda}" if resolved.cuda else "CPU"
    # A distribution's tree may set no run path, not even to its own libraries.
    own_libraries = f"$PREFIX/lib/python{resolved.python}/site-packages/torch/lib"
    version = resolved.torch or f"at {(resolved.trees['torch'].ref or 'an archive')[:12]}"
    return Recipe(
        key=key_of(steps, final, [package.key for package in packages]),
        summary=f"torch {version} from source, {side}, {build.blas}, Python {resolved.python}",
        base_image=final,
        steps=steps,
        env={"LD_LIBRARY_PATH": f"{own_libraries}:$PREFIX/lib"},
        toolchain=toolchain,
        packages=tuple(packages),
        gigabytes=25 if build.cuda else 10,
    )


def _compiles_nccl(variables: Mapping[str, str]) -> bool:
    def is_on(name: str, default: str) -> bool:
        return variables.get(name, default).upper() not in ("0", "OFF", "NO", "FALSE")

    is_used = is_on("USE_DISTRIBUTED", "1") and is_on("USE_NCCL", "1")
    return is_used and not is_on("USE_SYSTEM_NCCL", "0")


def _compile_step(package: str, pre_build: str, variables: dict[str, str]) -> Step:
    settings = (f"{name}={value}" for name, value in variables.items())
    return Step(f"The wheel of {package}.", "compile.sh", (package, pre_build, *settings))


def _cuda(resolved: Resolved) -> _Cuda:
    build, cuda = resolved.build, resolved.cuda
    if cuda is None:
        return _Cuda()
    switches = build.switches
    pin = f"cuda-version {cuda}.*"
    # MAGMA needs a BLAS, and left to itself the solver would add OpenBLAS to any build.
    magma = (pin, "magma", f"libblas * *{build.blas}") if switches["magma"] else ()
    if resolved.nvidia_image:
        return _Cuda(image=nvidia_image(cuda), specs=magma)
    cudnn = (pin, "cudnn 8.*" if numbers(cuda) < (12, 2) else "cudnn") if switches["cudnn"] else ()
    if not matches("11", cuda):
        return _Cuda(specs=(pin, *_CONDA_CUDA, *cudnn, *magma))
    # conda-forge has no nvcc before CUDA 12. Debian 12's is 11.8, and takes no gcc above 11.
    if cuda != "11.8":
        raise BuildError(f"without NVIDIA's image CUDA {cuda} has no compiler", "use cuda: 11.8")
    return _Cuda(
        system_packages=("nvidia-cuda-toolkit", "g++-11"),
        specs=(*cudnn, *magma),
        programs=("nvcc", "g++-11"),
        variables={"CC": "gcc-11", "CXX": "g++-11", "CUDAHOSTCXX": "g++-11"},
    )


def _toolchain(resolved: Resolved, cuda: _Cuda, python: tuple[str, ...], base: str) -> Toolchain:
    build = resolved.build
    images = ("libjpeg-turbo", "libpng", "zlib") if "torchvision" in build.libraries else ()
    specs = dict.fromkeys(("ccache", *BLAS[build.blas or "mkl"][2], *cuda.specs, *images))
    steps = (
        Step(
            "Python, the compiler cache and the libraries to link.", "conda.py", (*python, *specs)
        ),
        Step("What PyTorch's build runs.", "wheels.sh", (*_BUILD_TOOLS, numpy_for(resolved.torch))),
    )
    packages = ["curl", "g++", "git", "make", *cuda.system_packages]
    programs = ["c++", "git", "make", *cuda.programs]
    if build.switches.get("llvm"):
        packages.append("llvm-dev")
        programs.append("llvm-config")
    system = tuple(dict.fromkeys((*packages, *build.system_packages)))
    image = cuda.image.format("devel") if cuda.image else base
    return Toolchain(image, system, steps, tuple(programs), key_of(steps, image, system))


def _variables(package: str, resolved: Resolved) -> dict[str, str]:
    build = resolved.build
    variables = {"USE_CUDA": str(int(bool(resolved.cuda)))}
    if resolved.cuda:
        # No GPU is visible during a build, so nothing can be detected.
        variables["TORCH_CUDA_ARCH_LIST"] = build.cuda_archs or toolkit_of(resolved.cuda).archs
    # A release's tag builds as a prerelease unless it is told its version.
    tagged = resolved.torch if not (build.tree.ref or build.tree.archive) else None
    if package != "torch":
        variables["FORCE_CUDA"] = variables["USE_CUDA"]
        if tagged and package in resolved.libraries:
            variables["BUILD_VERSION"] = resolved.libraries[package]
        return variables
    blas, probe, _ = BLAS[build.blas or "mkl"]
    variables |= {"BLAS": blas, "WITH_BLAS": probe, "BUILD_TEST": "0"}
    variables |= {"USE_DISTRIBUTED": "0", "USE_ROCM": "0", "USE_XPU": "0"}
    variables |= {SWITCHES[name]: str(int(on)) for name, on in build.switches.items()}
    if tagged:
        variables |= {"PYTORCH_BUILD_VERSION": tagged, "PYTORCH_BUILD_NUMBER": "1"}
    return variables
