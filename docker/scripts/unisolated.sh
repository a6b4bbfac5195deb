#!/bin/sh
# Builds the pins of a file beside the packages of $OVERLAY, so that their builds find its torch.
# usage: unisolated.sh FILE TOOLS [NAME=VALUE]...
set -eu
pins=$1 tools=$2
shift 2
python=$OVERLAY/bin/python
# The tools are visible only while the pins are built.
link=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/build-tools.pth
"$UV" pip install --no-config --no-deps --python "$python" --target "$SCRATCH/tools" \
    --requirements "$tools"
echo "$SCRATCH/tools" >"$link"
# uv would take a wheel from its cache that was built against another torch.
env PATH="$OVERLAY/bin:$SCRATCH/tools/bin:$PATH" "$@" "$UV" pip install --no-config --no-deps \
    --no-build-isolation --no-cache --compile-bytecode --python "$python" --requirements "$pins"
rm "$link"
