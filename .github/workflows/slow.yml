name: Slow tests

on:
  schedule:
    - cron: "17 3 * * 0"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: slow

jobs:
  slow:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        part:
          - builds
          - binaries
          - scripts
          - verdicts
          - agreement
          - models
          - ranks
          - serving
          - upgrades
          - environments
          - causes
          - rest
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 0 # tests/promises runs the released code
      - name: Make room for the CUDA images
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache
      - name: Install what the tests call
        run: |
          sudo apt-get update -q
          sudo apt-get install -q -y --no-install-recommends debian-archive-keyring docker-registry
      - run: pipx run nox -s "slow($PART)"
        env:
          PART: ${{ matrix.part }}
          TORCHMATRIX_TESTS_NEED_DOCKER: "1"
