name: Benchmark

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      selector:
        description: Builds or globs, with spaces between. Empty takes the matrix's default.
      shards:
        description: How many jobs to split the cases over
        default: "1"
  pull_request:
    types: [labeled, synchronize]

permissions: {}

env:
  TORCHMATRIX_REGISTRY: ${{ vars.TORCHMATRIX_REGISTRY }}

jobs:
  plan:
    # The other jobs need this one, so this also keeps a fork's code out of them.
    if: >-
      github.event_name != 'pull_request' || (
        github.event.pull_request.head.repo.full_name == github.repository &&
        contains(github.event.pull_request.labels.*.name, 'benchmark') &&
        (github.event.action != 'labeled' || github.event.label.name == 'benchmark'))
    runs-on: [self-hosted, linux, torchmatrix]
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      jobs: ${{ steps.plan.outputs.jobs }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: .github/install.sh
      - name: Plan
        id: plan
        env:
          SELECTOR: ${{ github.event_name == 'schedule' && '*' || inputs.selector }}
          SHARDS: ${{ inputs.shards || vars.TORCHMATRIX_SHARDS || '1' }}
          GPU: ${{ vars.TORCHMATRIX_GPU }}
        run: |
          read -ra selectors <<<"$SELECTOR"
          # The next night's jobs wait a day for this runner, and are then dropped.
          flags=(--shards="$SHARDS" --compile-hours=18)
          [ "$GPU" = none ] || flags+=(--require-gpu)
          jobs=$(torchmatrix plan "${flags[@]}" -- "${selectors[@]}")
          echo "jobs=$jobs" >>"$GITHUB_OUTPUT"

  bench:
    name: Shard ${{ matrix.shard }}
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.jobs) }}
    # Two runners on one machine cannot time at once: torchmatrix takes a lock on the host.
    runs-on: [self-hosted, linux, torchmatrix]
    timeout-minutes: ${{ matrix.minutes }}
    permissions:
      contents: read
    env:
      BUILDS: ${{ matrix.builds }}
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: .github/install.sh
      - name: Build
        continue-on-error: true # the others are still timed, and the gate names the failure
        run: |
          mapfile -t builds <<<"$BUILDS"
          nox -s build-matrix -- ${TORCHMATRIX_REGISTRY:+--push} -- "${builds[@]}"
      - name: Time
        run: |
          mapfile -t builds <<<"$BUILDS"
          nox -s bench -- --shard="$SHARD" --out=results/shard -- "${builds[@]}"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: shard-${{ matrix.index }}
          path: results/shard
          overwrite: true
          retention-days: 7

  report:
    needs: [plan, bench]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    # A job of its own has a fresh token, which would have expired a day into a compile.
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
      pull-requests: write # for the comment
    env:
      RUN: results/runs/${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: .github/install.sh
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: shard-*
          path: results/shards
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: results/runs
          key: runs-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: runs-
      - name: Merge
        run: torchmatrix merge results/shards --out="$RUN"
      - name: Gate
        if: ${{ !cancelled() }}
        run: torchmatrix gate "$RUN"
      - name: Publish
        if: ${{ !cancelled() }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: torchmatrix publish "$RUN" ${PULL_REQUEST:+"--pull-request=$PULL_REQUEST"}
      - name: History
        if: ${{ !cancelled() }}
        run: |
          mkdir -p results/report
          cp -R "$RUN/." results/report
          # The history needs only the JSON, from which the pages can be made again.
          find results/runs \( -name '*.html' -o -name '*.svg' \) -delete
          torchmatrix history --results=results/runs --out=results/report/history
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: report
          path: results/report
          overwrite: true
      - if: ${{ !cancelled() && github.event_name != 'pull_request' }}
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: results/runs
          key: runs-${{ github.run_id }}-${{ github.run_attempt }}
