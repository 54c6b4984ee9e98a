add_executable(qreduce-mpi-program program.cc)
target_link_libraries(qreduce-mpi-program PRIVATE MPI::MPI_CXX Threads::Threads)
target_compile_options(qreduce-mpi-program PRIVATE -O1)
if(QREDUCE_HAS_CUDA)
  target_compile_definitions(qreduce-mpi-program PRIVATE WITH_CUDA)
  target_link_libraries(qreduce-mpi-program PRIVATE CUDA::cudart_static)
endif()

qr_add_pytest(mpi ${CMAKE_CURRENT_SOURCE_DIR})
