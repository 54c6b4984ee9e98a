if(QREDUCE_HAS_CUDA)
  foreach(name loader rotation)
    add_executable(qreduce-${name}-bench ${name}.cu)
    target_include_directories(qreduce-${name}-bench PRIVATE ${PROJECT_SOURCE_DIR}/kernels/cuda)
    target_link_libraries(qreduce-${name}-bench PRIVATE qr_proto)
  endforeach()
endif()

add_executable(qreduce-service-bench service.cc)
target_link_libraries(qreduce-service-bench PRIVATE qr_jobs)

add_executable(qreduce-mpi-loop mpi_loop.cc)
target_link_libraries(qreduce-mpi-loop PRIVATE MPI::MPI_CXX)

add_executable(qreduce-mpi-calls mpi_calls.cc)
target_link_libraries(qreduce-mpi-calls PRIVATE MPI::MPI_CXX CLI11::CLI11)
