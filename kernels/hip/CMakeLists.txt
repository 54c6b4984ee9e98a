set_source_files_properties(${gpu_kernels} hand_off.cu PROPERTIES LANGUAGE HIP)
qr_add_gpu_plugin(qreduce_hip hand_off.cu memory.cc runtime.cc)
target_link_libraries(qreduce_hip PRIVATE qr_hip_runtime)
