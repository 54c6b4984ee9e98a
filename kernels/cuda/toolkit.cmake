# Enables CUDA, and sets QREDUCE_HAS_CUDA, if there is a toolkit that is new enough.
set(QREDUCE_HAS_CUDA OFF)
if(QREDUCE_CUDA)
  find_package(CUDAToolkit 12.3 QUIET)
endif()
if(NOT QREDUCE_CUDA OR NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "qreduce: the CUDA back end is left out (it needs a CUDA toolkit, 12.3 or later)")
  return()
endif()

set(QREDUCE_HAS_CUDA ON)
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Machine code serves a whole major version, so sm_80's serves Ada too. For any other GPU the
  # driver compiles Hopper's PTX, which takes a minute.
  set(architectures 80-real 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100-real 120-real)
  else()
    message(STATUS "qreduce: Blackwell GPUs get only PTX (machine code needs CUDA 12.8)")
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "NVIDIA GPU architectures")
endif()
enable_language(CUDA)
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  # Debian 12's CMake does not know nvcc's flag for C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xcompiler=-Wall,-Wextra>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${QREDUCE_WERROR}>>:-Werror=all-warnings>")
