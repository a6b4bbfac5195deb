#!/bin/sh
# Installs TorchBench's models into $OVERLAY from the tree in torchbench/.
# usage: torchbench.sh MODEL...
set -eu
scripts=$(cd "$(dirname "$0")" && pwd)
"$UV" pip install --quiet --no-config --python "$OVERLAY/bin/python" pip # its installer uses it
cp -R torchbench "$OVERLAY/torchbench"
cd "$OVERLAY/torchbench"
export PATH="$OVERLAY/bin:$PATH" PIP_CONSTRAINT="$OVERLAY/constraints.txt"
export TORCH_HOME="$OVERLAY/downloads" HF_HOME="$OVERLAY/downloads"
python "$scripts/torchbench.py" --torch "$@"
# Models download their weights when first constructed, and workers have no network.
for model in "$@"; do
    python -c 'import importlib, sys
importlib.import_module(sys.argv[1]).Model(test="eval", device="cpu")' \
        "torchbenchmark.models.$model" || echo "warning: $model could not be constructed on the CPU"
done
