#!/usr/bin/env bash
# Times the builds that the action's inputs name.
set -euo pipefail
folder=$(mktemp -d "$RUNNER_TEMP/torchmatrix-XXXXXX")
flags=(--engine="$ENGINE" ${BUDGET:+"--budget=$BUDGET"})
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
    command=(upgrade)
    flags+=("--base=$BASE")
    [ "$LOCK_ONLY" != true ] || flags+=(--lock-only)
fi
flags+=(--matrix="$MATRIX")
status=0
torchmatrix "${command[@]}" "${flags[@]}" --out="$folder/run" || status=$?
# A run with a failure in it goes on to be published, and the gate then names the failure.
[ -e "$folder/run/report.md" ] || [ -e "$folder/run/upgrade.md" ] || exit "$status"
if [ "$BISECT" = true ] && [ -n "$BASE" ] && [ $status = 4 ] && [ -e "$folder/run/run.json" ]; then
    # The answer stands whether or not the cause is found.
    torchmatrix bisect "${flags[@]}" --out="$folder/bisect" || true
    page=$folder/bisect/bisection.md
    [ ! -e "$page" ] || { echo && cat "$page"; } >>"$folder/run/upgrade.md"
fi
echo "status=$status" >>"$GITHUB_OUTPUT"
# Where nothing has changed, there is nothing for the gate to judge.
[ ! -e "$folder/run/run.json" ] && [ $status = 0 ] || echo judged=yes >>"$GITHUB_OUTPUT"
