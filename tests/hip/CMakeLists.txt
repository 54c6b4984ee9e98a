# A folder of its own, since a source file has one language in each.
set_source_files_properties(../support/gpu_platform.cu PROPERTIES LANGUAGE HIP)
add_library(qr_platform_hip MODULE ../support/gpu_platform.cu)
target_include_directories(qr_platform_hip PRIVATE ${PROJECT_SOURCE_DIR}/kernels/hip)
target_link_libraries(qr_platform_hip PRIVATE qr_reference qr_hip_runtime)

qr_add_pytest(hip.machine-code ${CMAKE_CURRENT_SOURCE_DIR})
set_property(TEST hip.machine-code APPEND PROPERTY ENVIRONMENT QREDUCE_ROCM=${QREDUCE_ROCM})
