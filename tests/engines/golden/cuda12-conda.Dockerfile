# torch 2.13.0 from conda-forge, CUDA 12, mkl, Python 3.12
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
COPY conda.py ./
# Python and PyTorch.
RUN ["sh", "step.sh", "conda.py", "--cuda", "12", "python 3.12.*", \
     "pytorch ==2.13.0 cuda12*_mkl*", "libblas * *mkl", "numpy"]
