add_library(qr_kernels STATIC
  api/loader.cc cpu/column_scales.cc cpu/convert.cc cpu/copy.cc cpu/daemon_executor.cc
  cpu/eager_copy.cc cpu/eager_reduce.cc cpu/exact.cc cpu/experts.cc cpu/fifos.cc cpu/handshake.cc
  cpu/helpers.cc cpu/inline_calls.cc cpu/lossy.cc cpu/operands.cc cpu/peer_memory.cc cpu/pipeline.cc
  cpu/rank_executor.cc cpu/reducer.cc cpu/rehearsal.cc cpu/socket_chain.cc cpu/stopwatch.cc
  select/kernel_table.cc select/resolver.cc select/route.cc)
target_link_libraries(qr_kernels PUBLIC qr_proto PRIVATE Boost::headers PkgConfig::hwy ${CMAKE_DL_LIBS})
set_source_files_properties(cpu/experts.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
set_source_files_properties(api/loader.cc PROPERTIES
  COMPILE_DEFINITIONS QR_HIP_RUNTIME="${QREDUCE_HIP_RUNTIME}")

add_library(qr_highway_runtime OBJECT cpu/highway_runtime.cc)
target_link_libraries(qr_highway_runtime PRIVATE qr_headers PkgConfig::hwy)

add_library(qr_topology STATIC cuda/nvml.cc gpu/host/pci.cc)
target_link_libraries(qr_topology PUBLIC qr_proto PRIVATE Boost::headers ${CMAKE_DL_LIBS})

set(gpu_kernels
  algorithm/column_scales.cu algorithm/exact_kernels.cu algorithm/fused_kernels.cu algorithm/gate.cu
  algorithm/lossy_kernels.cu algorithm/message_kernels.cu algorithm/refined_kernels.cu
  algorithm/share_kernels.cu algorithm/streamed_kernels.cu experts/handshake.cu
  experts/row_kernels.cu
  local/local_kernels.cu)
set(gpu_host
  arguments.cc daemon_executor.cc expert_executor.cc gpu.cc local_steps.cc messenger.cc plugin.cc
  rank_executor.cc region_check.cc stopwatch.cc stream_order.cc)
list(TRANSFORM gpu_kernels PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/gpu/)
list(TRANSFORM gpu_host PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/gpu/host/)
# For tests/simulator.
set(gpu_kernels ${gpu_kernels} PARENT_SCOPE)
set(gpu_host ${gpu_host} PARENT_SCOPE)

# Builds the shared GPU source against the calling vendor folder's runtime.h and intrinsics.cuh.
function(qr_add_gpu_plugin target)
  add_library(${target} MODULE ${gpu_kernels} ${gpu_host} ${ARGN})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE qr_topology)
  qr_limit_exports(${target})
  qr_hide_cpp_runtime(${target})
  add_dependencies(qr_plugins ${target})
endfunction()
add_custom_target(qr_plugins)

if(QREDUCE_HAS_CUDA)
  add_subdirectory(cuda)
endif()
if(QREDUCE_HAS_HIP)
  add_subdirectory(hip)
endif()
