set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(GTest REQUIRED)

add_library(qr_reference STATIC
  reference/array.cc reference/exact.cc reference/inputs.cc reference/judge.cc
  reference/quickreduce.cc)
target_include_directories(qr_reference PUBLIC ${PROJECT_SOURCE_DIR}/client/include)
target_link_libraries(qr_reference PUBLIC qr_headers)
target_compile_options(qr_reference PRIVATE -ffp-contract=off)

add_library(qr_platform STATIC support/platform.cc)
target_link_libraries(qr_platform PUBLIC qreduce qr_reference qr_proto ${CMAKE_DL_LIBS})

add_library(qr_jury STATIC support/jury.cc)
target_link_libraries(qr_jury PUBLIC qr_platform MPI::MPI_CXX)

if(QREDUCE_HAS_CUDA)
  add_library(qr_platform_cuda MODULE support/gpu_platform.cu)
  target_include_directories(qr_platform_cuda PRIVATE ${PROJECT_SOURCE_DIR}/kernels/cuda)
  target_link_libraries(qr_platform_cuda PRIVATE qr_reference)
endif()

add_subdirectory(bench)
