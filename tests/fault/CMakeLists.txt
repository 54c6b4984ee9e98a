add_executable(qreduce-fault-tests
  daemon_loss_test.cc job.cc main.cc rank_loss_test.cc resources_test.cc surroundings_test.cc)
target_link_libraries(qreduce-fault-tests PRIVATE qr_platform qr_cli qr_gtest)

add_executable(qreduce-test-daemon test_daemon.cc)
target_link_libraries(qreduce-test-daemon PRIVATE qr_daemon)

foreach(backend IN LISTS backends)
  qr_add_test(fault.${backend} ${backend} qreduce-fault-tests)
endforeach()
