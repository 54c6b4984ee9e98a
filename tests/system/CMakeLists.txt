add_executable(qreduce-system-tests
  accuracy_test.cc arguments_test.cc collectives_test.cc column_scales_test.cc exact_test.cc
  experts_test.cc feedback_test.cc fixture.cc fused_test.cc lossy_test.cc main.cc messages_test.cc
  mismatch_test.cc ordering_test.cc parking_test.cc registration_test.cc shapes_test.cc stage.cc timing_test.cc)
target_link_libraries(qreduce-system-tests PRIVATE qr_jury qr_quickreduce qr_gtest)

# Two and three ranks run all. The others leave out what does not depend on their number, and five
# to seven add only new ways to divide a message.
set(filter_1 -*OddCounts*)
set(filter_2 *)
set(filter_3 *)
set(filter_4 -*OddCounts*:*RandomNorms*daemon*)
set(filter_5 Exact.Random*:Collectives.Random*inline*:*LongCalls*:*EverySize*:*Bound*)
set(filter_6 Exact.Random*:*EverySize*)
set(filter_7 ${filter_5})
set(filter_8 ${filter_5}:Fused.RandomSplitK*inline*:Mismatch.*:Timing.*)
foreach(backend IN LISTS backends)
  foreach(world 1 2 3 4 5 6 7 8)
    qr_add_test(system.${backend}.${world} ${backend}
      ${PROJECT_SOURCE_DIR}/deploy/launch $<TARGET_FILE_DIR:qreduced> ${world}
      qreduce-system-tests --gtest_filter=${filter_${world}})
  endforeach()
endforeach()
