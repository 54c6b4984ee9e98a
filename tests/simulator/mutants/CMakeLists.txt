# Plug-ins with one fault each, which test_mutants.py expects the tests to find.
function(qr_add_mutant name file sound faulty)
  set(original ${PROJECT_SOURCE_DIR}/${file})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})
  file(READ ${original} text)
  string(REPLACE "${sound}" "${faulty}" mutated "${text}")
  if(mutated STREQUAL text)
    message(FATAL_ERROR "The mutant ${name} finds no '${sound}' in ${file}")
  endif()
  set(overlay ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(CONFIGURE OUTPUT ${overlay}/${file} CONTENT "@mutated@" @ONLY)

  add_library(qr_mutant_${name} MODULE kernels.cc)
  target_include_directories(qr_mutant_${name} PRIVATE ${overlay} ${overlay}/tests/simulator/vendor)
  target_compile_definitions(qr_mutant_${name} PRIVATE ${ARGN})
  target_link_libraries(qr_mutant_${name} PRIVATE qr_simulated_runtime)
  qr_limit_exports(qr_mutant_${name})
endfunction()

set(intrinsics tests/simulator/vendor/intrinsics.cuh)
qr_add_mutant(step_release kernels/gpu/channel/wait.cuh
  "store_release(&channel.mailbox" "store_relaxed(&channel.mailbox")
qr_add_mutant(step_acquire kernels/gpu/channel/wait.cuh "load_acquire(flag)" "load_relaxed(flag)")
qr_add_mutant(entry_release kernels/gpu/algorithm/zero_copy.cuh "send_handshake<true>" "send_handshake<false>")
qr_add_mutant(entry_acquire kernels/gpu/algorithm/zero_copy.cuh "await_handshake<true>" "await_handshake<false>")
qr_add_mutant(wave_wait kernels/gpu/channel/wait.cuh "finish_own_accesses()" "(void)0")
qr_add_mutant(release_scope ${intrinsics}
  "kReleaseScope = sim::FenceScope::kSystem" "kReleaseScope = sim::FenceScope::kDevice")
qr_add_mutant(acquire_scope ${intrinsics}
  "kAcquireScope = sim::FenceScope::kSystem" "kAcquireScope = sim::FenceScope::kDevice")
qr_add_mutant(short_ring proto/shared/staging.h "kRingDepth = 3" "kRingDepth = 2")
qr_add_mutant(32_lanes ${intrinsics} "(sim::running->lane & ~7U)" "(threadIdx.x & 24)" WITH_CODEC)
