add_library(qreduce_mpi SHARED
  cluster.cc interface.cc memory.cc node.cc process.cc relay.cc request.cc team.cc)
target_compile_features(qreduce_mpi PRIVATE cxx_std_20)
target_include_directories(qreduce_mpi PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
target_link_libraries(qreduce_mpi PRIVATE qreduce::qreduce MPI::MPI_CXX)
target_link_options(qreduce_mpi
  PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,defs)
qr_hide_cpp_runtime(qreduce_mpi)
