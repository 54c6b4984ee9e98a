# A separate folder, since CMake allows a source file only one LANGUAGE per directory.
set_source_files_properties(../gpu_platform.cu PROPERTIES LANGUAGE HIP)
qr_add_bench_module(qr_platform_hip hip ../gpu_platform.cu qr_hip_runtime)
