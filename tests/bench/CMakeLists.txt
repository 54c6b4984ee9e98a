add_executable(qreduce-bench
  contenders.cc input_files.cc main.cc measure.cc npy.cc options.cc report.cc workload.cc)
target_link_libraries(qreduce-bench PRIVATE qr_jury CLI11::CLI11)
list(TRANSFORM backends PREPEND qr_platform_ OUTPUT_VARIABLE platforms)
list(REMOVE_ITEM platforms qr_platform_cpu)
add_dependencies(qreduce-bench qr_plugins ${platforms})

if(QREDUCE_HAS_CUDA)
  foreach(name loader rotation)
    add_executable(qreduce-${name}-bench ${name}.cu)
    target_include_directories(qreduce-${name}-bench PRIVATE ${PROJECT_SOURCE_DIR}/kernels/cuda)
    target_link_libraries(qreduce-${name}-bench PRIVATE qr_proto)
  endforeach()
  add_library(qr_bench_separate MODULE separate.cu)
  target_link_libraries(qr_bench_separate PRIVATE qr_reference)
  add_dependencies(qreduce-bench qr_bench_separate)
endif()

# All-to-all came with NCCL 2.28.
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  file(STRINGS ${NCCL_INCLUDE_DIR}/nccl.h nccl_is_recent REGEX ncclAlltoAll)
endif()
if(nccl_is_recent)
  add_library(qr_bench_nccl MODULE nccl_module.cc)
  target_include_directories(qr_bench_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(qr_bench_nccl PRIVATE qr_reference MPI::MPI_CXX CUDA::toolkit ${NCCL_LIBRARY})
  add_dependencies(qreduce-bench qr_bench_nccl)
endif()

add_executable(qreduce-service-bench service.cc)
target_link_libraries(qreduce-service-bench PRIVATE qr_jobs)

add_executable(qreduce-mpi-loop mpi_loop.cc)
target_link_libraries(qreduce-mpi-loop PRIVATE MPI::MPI_CXX)
