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
target_compile_definitions(qr_simulated_vendor INTERFACE QR_SIMULATED)
target_link_libraries(qr_simulated_vendor INTERFACE qr_simulator)
target_compile_options(qr_simulated_vendor INTERFACE
  -O1 -fno-plt -ffp-contract=off -fno-strict-aliasing -Wno-unknown-pragmas)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(qr_simulated_vendor INTERFACE -mf16c -mfma)
endif()

set(platform ${PROJECT_SOURCE_DIR}/client/tools/bench/gpu_platform.cu)
set_source_files_properties(${gpu_kernels} ${platform} PROPERTIES LANGUAGE CXX)

add_library(qr_simulated_kernels STATIC ${gpu_kernels} ${gpu_host})
target_link_libraries(qr_simulated_kernels PUBLIC qr_simulated_vendor qr_proto)
target_link_options(qr_simulated_kernels INTERFACE LINKER:--undefined=qr_plugin_backend)

add_library(qr_simulated_runtime OBJECT vendor/handles.cc vendor/memory.cc vendor/runtime.cc
  ${PROJECT_SOURCE_DIR}/kernels/hip/ranges.cc)
target_link_libraries(qr_simulated_runtime PUBLIC qr_simulated_kernels)

add_library(qr_simulated_plugin MODULE)
target_link_libraries(qr_simulated_plugin PRIVATE qr_simulated_runtime)
qr_limit_exports(qr_simulated_plugin)

add_library(qr_platform_simulated MODULE ${platform})
target_link_libraries(qr_platform_simulated PRIVATE qr_simulated_vendor qr_reference)

add_subdirectory(mutants)

add_executable(qreduce-simulator-tests device_test.cc)
target_link_libraries(qreduce-simulator-tests PRIVATE qr_simulated_vendor qr_gtest GTest::gtest_main)

set(transfer ${PROJECT_SOURCE_DIR}/tests/channel/transfer.cu)
set_source_files_properties(${transfer} PROPERTIES LANGUAGE CXX)
add_executable(qreduce-simulated-channel-tests ${transfer})
target_link_libraries(qreduce-simulated-channel-tests PRIVATE qr_channel_tests qr_simulated_vendor)

add_executable(qreduce-simulated-mpi-program ../mpi/edges.cc ../mpi/program.cc ../mpi/random_calls.cc)
target_link_libraries(qreduce-simulated-mpi-program PRIVATE qr_simulator MPI::MPI_CXX Threads::Threads)
target_compile_definitions(qreduce-simulated-mpi-program PRIVATE WITH_SIMULATOR)
target_compile_options(qreduce-simulated-mpi-program PRIVATE -O1)

function(qr_add_simulated_test name machine)
  add_test(NAME simulator.${machine}.${name}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${machine} -- ${ARGN})
  set_tests_properties(simulator.${machine}.${name} PROPERTIES
    LABELS simulator TIMEOUT 900 ENVIRONMENT QREDUCE_BUILD=${PROJECT_BINARY_DIR} RUN_SERIAL ON)
endfunction()

function(qr_add_sample machine world filter)
  qr_add_simulated_test(system.${world} ${machine}
    mpirun -np ${world} qreduce-system-tests --gtest_filter=${filter})
endfunction()

# A sample of what `suite` runs. Each machine gets the tests of what is special about it.
set(random Exact.Random*:Collectives.Random*:Fused.RandomSplit*:Ordering.*)
qr_add_sample(h100-nvswitch 8 Exact.Random*_auto:Collectives.RandomAll*inline_auto:Ordering.*inline_auto)
qr_add_sample(h100-nvswitch 2 Fused.*inline_auto:Timing.*Stream*inline_auto:Mismatch.*_auto)
qr_add_sample(h100-nvswitch 3 Parking.*_auto:Registration.*_auto)
qr_add_sample(mi300x-xgmi 3 ${random}:Lossy.A*Overflow*:Lossy.Zeros*-*_host)
qr_add_sample(l40s-two-sockets 2 ${random}:Fused.RandomNorms*inline*-*_host)
qr_add_sample(l40s-two-sockets 3 ColumnScales.RanksMay*_auto:Feedback.TheCarries*_auto)
qr_add_sample(l40s-two-sockets 5 Exact.Random*_auto:Ordering.NoStep*_auto)
qr_add_sample(rtx4090-no-peer 4 Exact.Random*_auto:Arguments.*_auto)
qr_add_sample(one-gpu-a-task 2 Exact.Random*_auto:Arguments.*_auto)
set(routing Messages.Random*:Messages.Late*:Experts.Random*:Experts.Fp8*:Experts.Codecs*)
qr_add_sample(h100-nvswitch 4 Messages.*_auto:Experts.*inline_auto-*Long*daemon*:*Single*daemon*)
qr_add_sample(mi300x-xgmi 2 ${routing}-*_host)
qr_add_sample(rtx4090-no-peer 2 Messages.Random*_auto:Experts.Random*_auto)
qr_add_simulated_test(fault h100-nvswitch qreduce-fault-tests
  --gtest_filter=RankLoss.*:Surroundings.*:Routes.*:Shrink.*:Grow.*:Adoption.*:Deadline.ASum*)
qr_add_simulated_test(fault mi300x-xgmi qreduce-fault-tests
  --gtest_filter=Shrink.Survivors*:Shrink.AFrozen*inline*:Grow.A*:Adoption.Planned*)
foreach(machine h100-nvswitch mi300x-xgmi)
  qr_add_simulated_test(device ${machine} $<TARGET_FILE:qreduce-simulator-tests>)
  qr_add_simulated_test(channel ${machine} qreduce-simulated-channel-tests)
endforeach()

qr_add_pytest(simulator ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(simulator PROPERTIES LABELS simulator RUN_SERIAL ON)
