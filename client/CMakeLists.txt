add_library(qreduce SHARED
  arguments.cc c_api.cc device_choice.cc fallback.cc fork_guard.cc membership.cc outbox.cc
  session.cc settings.cc shared_memory.cc submit.cc tally.cc watcher.cc)
target_include_directories(qreduce
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(qreduce PRIVATE qr_highway_runtime qr_kernels)
# It registers fork handlers and starts threads, so it stays loaded.
target_link_options(qreduce PRIVATE LINKER:-z,nodelete)
set_target_properties(qreduce PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION 0 BUILD_WITH_INSTALL_RPATH ON)
qr_limit_exports(qreduce)
qr_hide_cpp_runtime(qreduce)

foreach(command doctor tune)
  add_executable(qreduce-${command}-rank ${command}/rank.cc)
  target_link_libraries(qreduce-${command}-rank PRIVATE qreduce qr_kernels)
endforeach()
target_sources(qreduce-doctor-rank PRIVATE doctor/comparison.cc doctor/ordering.cc)

add_library(qreduce::qreduce ALIAS qreduce)
export(TARGETS qreduce NAMESPACE qreduce:: FILE ${PROJECT_BINARY_DIR}/qreduceConfig.cmake)

add_subdirectory(nccl)
if(QREDUCE_MPI AND MPI_FOUND)
  add_subdirectory(mpi)
endif()
if(Python_FOUND)
  add_subdirectory(python)
  qr_hide_cpp_runtime(qreduce_python)
endif()
