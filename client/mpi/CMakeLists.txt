# By itself, this folder builds the drop-in for another MPI, against a qreduce that is built already.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.25.1)
  project(qreduce_mpi LANGUAGES CXX)
  set(CMAKE_BUILD_TYPE Release)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
  find_package(qreduce REQUIRED)
  include(../cpp_runtime.cmake)
endif()

add_library(qreduce_mpi SHARED
  cluster.cc interface.cc memory.cc node.cc process.cc relay.cc request.cc team.cc)
target_compile_features(qreduce_mpi PRIVATE cxx_std_20)
target_include_directories(qreduce_mpi PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
target_link_libraries(qreduce_mpi PRIVATE qreduce::qreduce MPI::MPI_CXX)
target_link_options(qreduce_mpi
  PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,defs)
qr_hide_cpp_runtime(qreduce_mpi)
