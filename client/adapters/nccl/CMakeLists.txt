add_library(qreduce_nccl SHARED
  alone.cc batch.cc directory.cc forwarded.cc interface.cc lookup.cc real.cc report.cc
  shadow_comm.cc)
# The tail call in dlsym must be compiled as one in every build type.
set_source_files_properties(lookup.cc PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
target_include_directories(qreduce_nccl PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(qreduce_nccl PRIVATE qreduce Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(qreduce_nccl
  PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,defs,-z,nodelete)
qr_hide_cpp_runtime(qreduce_nccl)
