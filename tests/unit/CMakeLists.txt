find_package(rapidcheck REQUIRED)

add_executable(qreduce-unit-tests
  codec_test.cc cpu_targets_test.cc executor_thread_test.cc fair_share_test.cc hip_identity_test.cc
  launch_order_test.cc permutation_test.cc planner_test.cc protocol_test.cc reference_test.cc
  resolver_test.cc sockets_test.cc topology_test.cc tune_search_test.cc)
target_link_libraries(qreduce-unit-tests
  PRIVATE qr_daemon qr_cli qr_quickreduce qr_topology qr_gtest GTest::gtest_main PkgConfig::hwy
          rapidcheck)

add_library(qr_fake_nvml MODULE fake_nvml.cc)
add_dependencies(qreduce-unit-tests qr_fake_nvml)
set_source_files_properties(topology_test.cc PROPERTIES
  COMPILE_DEFINITIONS FAKE_NVML="$<TARGET_FILE_NAME:qr_fake_nvml>")
set_property(TARGET qreduce-unit-tests APPEND PROPERTY BUILD_RPATH $ORIGIN/../lib)

gtest_discover_tests(qreduce-unit-tests TEST_PREFIX unit. DISCOVERY_MODE PRE_TEST
  PROPERTIES LABELS cpu ENVIRONMENT RC_PARAMS=seed=2026)
