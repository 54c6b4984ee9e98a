add_executable(qreduce-example-c all_reduce.c)
target_link_libraries(qreduce-example-c PRIVATE qreduce)

if(QREDUCE_HAS_CUDA)
  add_executable(qreduce-example-cuda all_reduce.cu)
  target_link_libraries(qreduce-example-cuda PRIVATE qreduce)
endif()
