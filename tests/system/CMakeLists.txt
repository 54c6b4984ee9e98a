add_executable(qreduce-system-tests
  accuracy_test.cc arguments_test.cc collectives_test.cc exact_test.cc fixture.cc fused_test.cc
  lossy_test.cc main.cc mismatch_test.cc shapes_test.cc stage.cc timing_test.cc)
target_link_libraries(qreduce-system-tests PRIVATE qr_jury qr_gtest)

foreach(backend IN LISTS backends)
  foreach(world 1 2 3 4 5 7 8)
    # Five and seven ranks add only new ways to divide a message.
    set(filter $<IF:$<IN_LIST:${world},5$<SEMICOLON>7>,*Random*:*EverySize*:*Bound*,*>)
    qr_add_test(system.${backend}.${world} ${backend}
      ${PROJECT_SOURCE_DIR}/deploy/launch $<TARGET_FILE_DIR:qreduced> ${world}
      qreduce-system-tests --gtest_filter=${filter})
  endforeach()
endforeach()
