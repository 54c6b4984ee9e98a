add_executable(qreduce-cuda-tests applications_test.cc other_gpus_test.cc)
target_link_libraries(qreduce-cuda-tests PRIVATE qr_jobs CUDA::cudart_static)
# The plug-in's calls to the driver then reach those that other_gpus_test.cc replaces.
set_target_properties(qreduce-cuda-tests PROPERTIES ENABLE_EXPORTS ON)
qr_add_test(cuda cuda qreduce-cuda-tests)

qr_add_pytest(cuda.machine-code ${CMAKE_CURRENT_SOURCE_DIR})
