add_library(qr_channel_tests OBJECT channel_test.cc)
target_link_libraries(qr_channel_tests PUBLIC qr_jobs)

if(QREDUCE_HAS_CUDA)
  add_executable(qreduce-channel-tests transfer.cu)
  target_include_directories(qreduce-channel-tests PRIVATE ${PROJECT_SOURCE_DIR}/kernels/cuda)
  target_link_libraries(qreduce-channel-tests PRIVATE qr_channel_tests)
  qr_add_test(channel.cuda cuda qreduce-channel-tests)
endif()
