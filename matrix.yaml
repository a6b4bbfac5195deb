# yaml-language-server: $schema=matrix.schema.json
# Which builds of PyTorch to compare, and on what. Every key is optional.
# `torchmatrix list` shows what this file means; docs/matrix.md has every key.

# The cross product. Combinations that do not exist are listed with their reason.
matrix:
  cuda: [none, 11, 12, 13]
  blas: [default, openblas]     # the default is MKL on x86-64
  source: [pip, conda, source, intel]
  torch: [latest]

# What `build` and `bench` take when you name no build.
default: [cpu-pip, cpu-conda, cpu-conda-openblas]

# Speedups are against this build.
baseline: cpu-pip

# exclude:
#   - {source: source, blas: openblas}
#
# builds:
#   mine: {source: source, repo: ../pytorch, ref: my/branch, build_env: {USE_XNNPACK: 0}}
#   prod: {source: existing, python: /opt/venv/bin/python}
#   prod-1t: {source: existing, python: /opt/venv/bin/python, env: {OMP_NUM_THREADS: 1}}
#
# workloads:                  # without this key: the `quick` suite
#   - crnn
#   - {name: alexnet, threads: [1, all], params: {batch: [1, 32]}}
#   - {file: my_model.py, requirements: [transformers], files: [weights/]}
