# A folder of its own, since a source file has one language in each.
set_source_files_properties(../gpu_platform.cu PROPERTIES LANGUAGE HIP)
qr_add_bench_module(qr_platform_hip hip ../gpu_platform.cu qr_hip_runtime)
