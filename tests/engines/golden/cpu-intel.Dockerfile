# torch 2.8.0 with Intel's extension from a wheel index, Python 3.12
# Written by torchmatrix. Build it with `docker build .` in this folder.
ARG BASE_IMAGE=debian:bookworm-slim

# The installers, in a layer that every build on this base shares.
FROM ${BASE_IMAGE} AS tools
USER root
LABEL org.torchmatrix.namespace=torchmatrix
WORKDIR /recipe
ENV PREFIX=/opt/torch WORK=/work IN_IMAGE=1 \
    TOOLS_PYTHON=/opt/tools/bin/python UV=/opt/tools/bin/uv
ARG PYPI_MIRROR CONDA_MIRROR DEBIAN_MIRROR
COPY ca-certificates.crt step.sh apt.sh tools.sh ./
RUN ["sh", "step.sh", "tools.sh"]

FROM tools
ENV PATH=$PREFIX/bin:$PATH
ARG PYPI_MIRROR CONDA_MIRROR DEBIAN_MIRROR
COPY conda.py wheels.sh ./
# Python, as the conda builds have it.
RUN ["sh", "step.sh", "conda.py", "python 3.12.*"]
# PyTorch.
RUN ["sh", "step.sh", "wheels.sh", "--index", "https://download.pytorch.org/whl/cpu", \
     "torch==2.8.0", "intel-extension-for-pytorch==2.8.*", "intel-openmp", "setuptools", \
     "numpy"]
ENV \
    LD_PRELOAD=$PREFIX/lib/libiomp5.so \
    KMP_AFFINITY=granularity=fine,compact,1,0 \
    KMP_BLOCKTIME=1
