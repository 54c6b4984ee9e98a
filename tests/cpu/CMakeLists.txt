add_executable(qreduce-cpu-tests
  eager_test.cc host_memory_test.cc random_calls.cc random_calls_test.cc short_calls_test.cc
  wide_machine_test.cc)
target_link_libraries(qreduce-cpu-tests PRIVATE qr_jobs qr_kernels)
qr_add_test(cpu-executor cpu qreduce-cpu-tests)
