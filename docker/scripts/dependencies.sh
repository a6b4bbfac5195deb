#!/bin/sh
# Installs requirements.txt into $OVERLAY, within the pins of pins.txt and with torch held fixed.
set -eu
python=$OVERLAY/bin/python
"$python" "$(dirname "$0")/yielding.py" requirements.txt pins.txt
exec "$python" -m pip install --constraint "$OVERLAY/constraints.txt" --constraint pins.txt \
    --requirement requirements.txt
