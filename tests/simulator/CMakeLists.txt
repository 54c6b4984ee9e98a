find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS context)

# One copy in a process, shared by the plug-in and by the tests' own kernels.
add_library(qr_simulator SHARED
  device/block.cc device/cache.cc device/context.cc device/event_calls.cc device/gpu.cc
  device/grid.cc device/kernel_calls.cc device/machine.cc device/memory.cc device/memory_calls.cc
  device/stream.cc)
target_link_libraries(qr_simulator PUBLIC qr_headers PRIVATE qr_proto Boost::context)
set_target_properties(qr_simulator PROPERTIES CXX_VISIBILITY_PRESET default UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(qr_simulator PRIVATE -O2 -fno-semantic-interposition)

# The vendor's folder, for source that is otherwise a GPU compiler's.
add_library(qr_simulated_vendor INTERFACE)
target_include_directories(qr_simulated_vendor INTERFACE vendor)
target_link_libraries(qr_simulated_vendor INTERFACE qr_simulator)
target_compile_options(qr_simulated_vendor INTERFACE
  -O1 -fno-plt -ffp-contract=off -fno-strict-aliasing -Wno-unknown-pragmas)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(qr_simulated_vendor INTERFACE -mf16c -mfma)
endif()

set(platform ${PROJECT_SOURCE_DIR}/tests/support/gpu_platform.cu)
set_source_files_properties(${gpu_kernels} ${platform} PROPERTIES LANGUAGE CXX)

add_library(qr_simulated_kernels STATIC ${gpu_kernels} ${gpu_host})
target_link_libraries(qr_simulated_kernels PUBLIC qr_simulated_vendor qr_proto)
target_link_options(qr_simulated_kernels INTERFACE LINKER:--undefined=qr_plugin_backend)

add_library(qr_simulated_runtime OBJECT vendor/memory.cc vendor/runtime.cc)
target_link_libraries(qr_simulated_runtime PUBLIC qr_simulated_kernels)

add_library(qr_simulated_plugin MODULE)
target_link_libraries(qr_simulated_plugin PRIVATE qr_simulated_runtime)
qr_limit_exports(qr_simulated_plugin)

add_library(qr_platform_simulated MODULE ${platform})
target_compile_definitions(qr_platform_simulated PRIVATE QR_SIMULATED)
target_link_libraries(qr_platform_simulated PRIVATE qr_simulated_vendor qr_reference)

add_subdirectory(mutants)
