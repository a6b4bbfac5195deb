# torch 2.5.1 from source, CUDA 11.8, openblas, Python 3.12
# Written by torchmatrix. Build it with `docker build .` in this folder.
ARG BASE_IMAGE=nvidia/cuda:11.8.0-cudnn8-runtime-ubuntu22.04
ARG TOOLCHAIN_IMAGE=nvidia/cuda:11.8.0-cudnn8-devel-ubuntu22.04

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

# The installers, in a layer that every build on this base shares.
FROM ${TOOLCHAIN_IMAGE} AS toolchain-tools
USER root
LABEL org.torchmatrix.namespace=torchmatrix
WORKDIR /recipe
ENV PREFIX=/opt/torch WORK=/work IN_IMAGE=1 \
    TOOLS_PYTHON=/opt/tools/bin/python UV=/opt/tools/bin/uv
ARG PYPI_MIRROR CONDA_MIRROR DEBIAN_MIRROR
COPY ca-certificates.crt step.sh apt.sh tools.sh ./
RUN ["sh", "step.sh", "tools.sh"]

# The compilers, which stay out of the final image.
FROM toolchain-tools AS toolchain
ARG PYPI_MIRROR CONDA_MIRROR DEBIAN_MIRROR
RUN ["sh", "step.sh", "apt.sh", "curl", "g++", "git", "make"]
COPY conda.py wheels.sh ./
# Python, the compiler cache and the libraries to link.
RUN ["sh", "step.sh", "conda.py", "--cuda", "11.8", "python 3.12.*", "ccache", \
     "openblas * openmp*"]
# What PyTorch's build runs.
RUN ["sh", "step.sh", "wheels.sh", "build", "wheel", "setuptools<80", "cmake<4", "ninja", \
     "packaging", "pyyaml", "requests", "six", "typing-extensions", "numpy"]
COPY compile.sh configured.py jobs.py runtime.py wheels.sh fetch.sh ./

FROM toolchain AS compile
ARG PYPI_MIRROR CONDA_MIRROR DEBIAN_MIRROR
ENV CCACHE_DIR=/cache
RUN ["sh", "step.sh", "fetch.sh", "git", "https://github.com/pytorch/pytorch.git", "v2.5.1", \
     "/work/torch"]
# The wheel of torch.
RUN ["sh", "step.sh", "compile.sh", "torch", "", "USE_CUDA=1", \
     "TORCH_CUDA_ARCH_LIST=5.0;6.0;7.0;7.5;8.0;8.6;9.0", "BLAS=OpenBLAS", "WITH_BLAS=open", \
     "BUILD_TEST=0", "USE_DISTRIBUTED=0", "USE_ROCM=0", "USE_XPU=0", "USE_CUDNN=1", \
     "USE_MAGMA=0", "USE_NATIVE_ARCH=0", "PYTORCH_BUILD_VERSION=2.5.1", \
     "PYTORCH_BUILD_NUMBER=1"]

FROM tools
ENV PATH=$PREFIX/bin:$PATH
ARG PYPI_MIRROR CONDA_MIRROR DEBIAN_MIRROR
COPY compiled.sh conda.py wheels.sh ./
COPY --from=compile /work/out/ wheels/
# The wheels.
RUN ["sh", "step.sh", "compiled.sh", "numpy", "--cuda", "11.8", "python 3.12.*"]
ENV \
    LD_LIBRARY_PATH=$PREFIX/lib/python3.12/site-packages/torch/lib:$PREFIX/lib
