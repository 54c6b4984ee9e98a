add_library(qr_nccl_stand_in SHARED stand_in.cc)
set_target_properties(qr_nccl_stand_in PROPERTIES
  OUTPUT_NAME nccl SOVERSION 2 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(qr_nccl_stand_in SYSTEM PUBLIC ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})

add_executable(nccl-program-on-host program.cc)
target_compile_definitions(nccl-program-on-host PRIVATE ON_HOST)
target_link_libraries(nccl-program-on-host PRIVATE qr_nccl_stand_in MPI::MPI_CXX CUDA::cudart_static)

add_executable(qreduce-nccl-program program.cc)
target_compile_definitions(qreduce-nccl-program PRIVATE WITH_CUDA)
target_include_directories(qreduce-nccl-program SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
target_link_libraries(qreduce-nccl-program PRIVATE ${NCCL_LIBRARY} MPI::MPI_CXX CUDA::cudart_static)

qr_add_pytest(nccl ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(nccl PROPERTIES RUN_SERIAL ON)
