# The tests also use qr_reference, qr_platform and qr_jury.
add_library(qr_reference STATIC
  reference/array.cc reference/exact.cc reference/experts.cc reference/fused.cc
  reference/inputs.cc reference/judge.cc)
target_include_directories(qr_reference PUBLIC ${PROJECT_SOURCE_DIR}/client/include)
target_link_libraries(qr_reference PUBLIC qr_headers)
target_compile_options(qr_reference PRIVATE -ffp-contract=off)
# So that the accessors are inlined into the loops that check a result.
set_target_properties(qr_reference PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_library(qr_platform STATIC platform.cc)
target_link_libraries(qr_platform PUBLIC qreduce qr_reference qr_proto ${CMAKE_DL_LIBS})

add_library(qr_jury STATIC jury.cc)
target_link_libraries(qr_jury PUBLIC qr_platform MPI::MPI_CXX)

add_executable(qreduce-bench
  contenders.cc input_files.cc main.cc measure.cc npy.cc options.cc report.cc workload.cc)
target_link_libraries(qreduce-bench PRIVATE qr_jury CLI11::CLI11)
add_dependencies(qreduce-bench qr_plugins)

# Code that needs a vendor's libraries is in loadable modules, so the program runs without them.
function(qr_add_bench_module target vendor source)
  add_library(${target} MODULE ${source})
  target_link_libraries(${target} PRIVATE qr_reference ${ARGN})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/kernels/${vendor})
  add_dependencies(qreduce-bench ${target})
  set_property(TARGET qreduce-bench APPEND PROPERTY MODULES_${vendor} ${target})
endfunction()

if(QREDUCE_HAS_CUDA)
  qr_add_bench_module(qr_platform_cuda cuda gpu_platform.cu)
  qr_add_bench_module(qr_bench_separate cuda separate.cu)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
# All-to-all came with NCCL 2.28.
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  file(STRINGS ${NCCL_INCLUDE_DIR}/nccl.h nccl_is_recent REGEX ncclAlltoAll)
endif()
if(nccl_is_recent)
  qr_add_bench_module(qr_bench_nccl cuda nccl_module.cc MPI::MPI_CXX CUDA::toolkit ${NCCL_LIBRARY})
  target_include_directories(qr_bench_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
endif()
if(QREDUCE_HAS_HIP)
  add_subdirectory(hip)
endif()
