#!/bin/sh
# Installs what compile.sh left in wheels/, with the shared libraries that it was linked against.
# usage: compiled.sh NUMPY_REQUIREMENT ARGUMENT_OF_CONDA_PY...
set -eu
scripts=$(dirname "$0")
numpy=$1
shift
# The local engine compiled on this very host, so its system libraries are there already.
if [ -n "${IN_IMAGE:-}" ]; then
    cat wheels/*.apt.txt | xargs sh "$scripts/apt.sh"
    # NVIDIA's images bring a driver library of their own. It fails on GeForce cards, and on the
    # others this build would be timed on another driver than the rest.
    rm -rf /usr/local/cuda*/compat
fi
sort -u wheels/*.conda.txt >"$SCRATCH/specs"
while read -r name version build; do
    set -- "$@" "$name ==$version $build"
done <"$SCRATCH/specs"
"$TOOLS_PYTHON" "$scripts/conda.py" "$@"

# A library's own pin of torch must not bring in another one.
echo torch >"$SCRATCH/excluded"
sh "$scripts/wheels.sh" "$numpy" wheels/torch-*.whl
for wheel in wheels/torch[a-z]*.whl; do
    [ ! -f "$wheel" ] || sh "$scripts/wheels.sh" --excludes "$SCRATCH/excluded" "$wheel"
done
if [ -f wheels/torch.triton.txt ]; then
    triton="triton==$(cat wheels/torch.triton.txt)"
    sh "$scripts/wheels.sh" --excludes "$SCRATCH/excluded" "$triton" ||
        echo "warning: $triton is not released, so this build cannot torch.compile for a GPU"
fi
