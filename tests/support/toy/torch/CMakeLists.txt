cmake_minimum_required(VERSION 3.18)
project(toy C CXX)

add_library(_C MODULE module.c third_party/kernel/spin.c)
set_target_properties(_C PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/torch)
target_include_directories(_C PRIVATE ${PYTHON_INCLUDE})

string(TOLOWER $ENV{BLAS} blas)
find_library(BLAS_LIBRARY NAMES ${blas}_rt ${blas} REQUIRED)
target_link_libraries(_C ${BLAS_LIBRARY})

# Compiled and never run, so any x86 machine will do.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_library(narrow OBJECT narrow.cpp)
  target_compile_options(narrow PRIVATE -O2 -mavx512f -Wall -Werror)
endif()

if("$ENV{USE_MKLDNN}")
  target_sources(_C PRIVATE convolve.cpp)
  target_compile_definitions(_C PRIVATE ONEDNN)
  target_link_libraries(_C dnnl)
endif()

if("$ENV{USE_CUDA}")
  string(REGEX REPLACE "\\.|\\+PTX" "" CMAKE_CUDA_ARCHITECTURES "$ENV{TORCH_CUDA_ARCH_LIST}")
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  enable_language(CUDA)
  add_library(kernels OBJECT twice.cu)
  set_target_properties(kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(_C kernels)
  set_target_properties(_C PROPERTIES CUDA_RUNTIME_LIBRARY Shared
                                      CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
endif()

# As PyTorch's summary has it. The toy never has cuDNN.
message(STATUS "  USE_CUDNN             : OFF")
