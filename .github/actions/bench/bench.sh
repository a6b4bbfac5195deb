#!/usr/bin/env bash
# Times the builds that the action's inputs name.
set -euo pipefail
folder=$(mktemp -d "$RUNNER_TEMP/torchmatrix-XXXXXX")
flags=(--engine="$ENGINE" --out="$folder/run" ${BUDGET:+"--budget=$BUDGET"})
if [ -z "$MATRIX" ]; then
    MATRIX=$folder/matrix.yaml
    python3 "$(dirname "$0")/write_matrix.py" >"$MATRIX"
    # Their paths and arguments are from the checkout, and not from that file's folder.
    case $WORKLOAD in loop:* | pytest:* | tests:* | script:* | command:*)
        [ -n "$REQUIREMENTS" ] || flags+=(--workload="$WORKLOAD") ;;
    esac
fi
printf 'folder=%s\nmatrix=%s\n' "$folder/run" "${MATRIX//$'\n'/}" >>"$GITHUB_OUTPUT"
command=(bench)
if [ -n "$BASE" ]; then
    # A checkout has only its own commit, unless it was asked for more.
    if ! git rev-parse --quiet --verify --end-of-options "$BASE^{commit}" >/dev/null; then
        git fetch --quiet --depth=1 --end-of-options origin "$BASE"
        BASE=FETCH_HEAD
    fi
    command=(upgrade "--base=$BASE")
fi
# A run with a failure in it goes on to be published, and the gate then names the failure.
torchmatrix "${command[@]}" --matrix="$MATRIX" "${flags[@]}" || [ -e "$folder/run/report.md" ]
# Where the lock has not changed, there is nothing for the gate to judge.
[ ! -e "$folder/run/run.json" ] || echo measured=yes >>"$GITHUB_OUTPUT"
