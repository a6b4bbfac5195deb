#!/usr/bin/env bash
# The runner calls this before each job. A fork can edit a workflow's own check away, but not this.
set +e -uo pipefail # the runner starts it with -e, which would end it before the kill
forks=$(jq '(.repository.full_name) as $own | [.pull_request, .workflow_run]
    | map(select(. != null) | .head.repo.full_name // .head_repository.full_name)
    | map(select(. != $own)) | length' "${GITHUB_EVENT_PATH:-}")
[ "$forks" = 0 ] && exit 0

echo "This runner takes no job that comes from a fork, or whose event it cannot read." >&2
# To fail is not enough: the runner would go on to the steps with `if: always()`. So the process
# that runs this job is killed. The runner's listener then fails the job, and takes the next one.
process=$PPID
while [ "$process" -gt 1 ]; do
    if [ "$(cat "/proc/$process/comm")" = Runner.Worker ]; then
        kill -KILL "$process"
        break
    fi
    process=$(awk '/^PPid:/ { print $2 }' "/proc/$process/status")
done
exit 1
