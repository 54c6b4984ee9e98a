add_library(qreduce SHARED
  arguments.cc c_api.cc device_choice.cc fork_guard.cc membership.cc session.cc settings.cc
  shared_memory.cc submit.cc tally.cc watcher.cc)
target_include_directories(qreduce PUBLIC include)
target_link_libraries(qreduce PRIVATE qr_kernels)
# It registers fork handlers and starts threads, so it stays loaded.
target_link_options(qreduce PRIVATE LINKER:-z,nodelete)
set_target_properties(qreduce PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
qr_limit_exports(qreduce)

add_executable(qreduce-tune-rank tune/rank.cc)
target_link_libraries(qreduce-tune-rank PRIVATE qreduce qr_kernels)
