name: torchmatrix
description: Check your model against a new PyTorch, and fail if it is slower or gives other outputs.

inputs:
  workload:
    description: Your workload's file, or anything else that --workload takes
  baseline:
    description: The torch version that you use today
  candidate:
    description: The torch version to check
    default: latest
  base:
    description: >-
      A commit, such as the pull request's base. The project as it was there is compared with the
      checkout, in place of baseline and candidate.
  lock-only:
    description: With base, true keeps the checkout's code on both sides
    default: "false"
  bisect:
    description: With base, true looks for the cause of a "not safe", and adds it to the comment
    default: "false"
  mounts:
    description: Paths of data that the workload reads, one on each line
  source:
    description: pip or conda
    default: pip
  requirements:
    description: A requirements file for the workload
  matrix:
    description: A matrix file of your own, in place of all the inputs above but base and its two
  threshold:
    description: The extra time that fails the job, such as 10%
  budget:
    description: Seconds for timing
  engine:
    description: auto, docker or local
    default: auto
  token:
    description: For the comment on a pull request, with write access to those. Empty posts none.
    default: ${{ github.token }}

outputs:
  folder:
    description: The run's folder, with its reports
    value: ${{ steps.bench.outputs.folder }}

runs:
  using: composite
  steps:
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/../../install.sh"'
    - id: bench
      shell: bash
      env:
        WORKLOAD: ${{ inputs.workload }}
        BASELINE: ${{ inputs.baseline }}
        CANDIDATE: ${{ inputs.candidate }}
        BASE: ${{ inputs.base }}
        LOCK_ONLY: ${{ inputs.lock-only }}
        BISECT: ${{ inputs.bisect }}
        MOUNTS: ${{ inputs.mounts }}
        SOURCE: ${{ inputs.source }}
        REQUIREMENTS: ${{ inputs.requirements }}
        MATRIX: ${{ inputs.matrix }}
        THRESHOLD: ${{ inputs.threshold }}
        BUDGET: ${{ inputs.budget }}
        ENGINE: ${{ inputs.engine }}
      run: '"$GITHUB_ACTION_PATH/bench.sh"'
    - shell: bash
      env:
        FOLDER: ${{ steps.bench.outputs.folder }}
        GITHUB_TOKEN: ${{ inputs.token }}
        PULL_REQUEST: ${{ inputs.token && github.event.pull_request.number || '' }}
        KEY: ${{ github.job }} ${{ inputs.matrix || inputs.workload }}
      run: torchmatrix publish "$FOLDER" --key="$KEY" ${PULL_REQUEST:+"--pull-request=$PULL_REQUEST"}
    - if: ${{ !cancelled() && steps.bench.outcome == 'success' && steps.bench.outputs.judged == 'yes' }}
      shell: bash
      env:
        FOLDER: ${{ steps.bench.outputs.folder }}
        MATRIX: ${{ steps.bench.outputs.matrix }}
        THRESHOLD: ${{ inputs.threshold }}
        STATUS: ${{ steps.bench.outputs.status }}
      run: |
        [ -e "$FOLDER/run.json" ] || exit "$STATUS" # the files alone gave the answer
        torchmatrix gate "$FOLDER" --matrix="$MATRIX" ${THRESHOLD:+"--threshold=$THRESHOLD"}
