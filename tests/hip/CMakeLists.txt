qr_add_pytest(hip.machine-code ${CMAKE_CURRENT_SOURCE_DIR})
set_property(TEST hip.machine-code APPEND PROPERTY ENVIRONMENT QREDUCE_ROCM=${QREDUCE_ROCM})
