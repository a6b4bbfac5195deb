#!/bin/sh
# Makes $OVERLAY, a venv that sees every package of $PARENT_PYTHON and changes none of them,
# and installs exactly the pins of a file there.
# usage: overlay.sh [FILE [BUILD_CONSTRAINTS]]
set -eu
"$UV" venv --quiet --no-config --no-python-downloads --python "$PARENT_PYTHON" "$OVERLAY"
"$PARENT_PYTHON" "$(dirname "$0")/parent.py" "$OVERLAY"
[ $# = 0 ] || exec "$UV" pip install --no-config --no-deps --compile-bytecode \
    --python "$OVERLAY/bin/python" --requirements "$1" ${2:+--build-constraints "$2"}
