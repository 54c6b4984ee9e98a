add_library(qreduce_nccl SHARED directory.cc forwarded.cc interface.cc real.cc report.cc twin.cc)
target_include_directories(qreduce_nccl PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(qreduce_nccl PRIVATE qreduce Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(qreduce_nccl
  PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,defs,-z,nodelete)
