# What the wheel holds beside its Python source: the programs, and every library that they need.
set_target_properties(qreduce PROPERTIES VERSION 0)
set_target_properties(qreduce_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
list(TRANSFORM optional_parts PREPEND qreduce_)
# Unlike RUNPATH, an RPATH also serves the needs of the libraries that it finds.
foreach(target IN LISTS programs)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()

install(TARGETS qreduce_python DESTINATION qreduce)
install(TARGETS qreduce qreduce_nccl ${optional_parts} LIBRARY DESTINATION qreduce/lib NAMELINK_SKIP)
install(TARGETS ${programs} DESTINATION qreduce/bin)
# It takes the machine's own MPI, as the drop-in does.
if(TARGET qreduce-bench)
  install(TARGETS qreduce-bench DESTINATION qreduce/bin)
  foreach(vendor cuda hip)
    get_property(modules TARGET qreduce-bench PROPERTY MODULES_${vendor})
    install(TARGETS ${modules} DESTINATION qreduce/lib)
  endforeach()
endif()
# A wheel holds no links, so each file takes the name by which it is needed.
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES
    EXECUTABLES $<TARGET_FILE:qreduced> $<TARGET_FILE:qreduce_command>
    RESOLVED_DEPENDENCIES_VAR needed
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc..)\\.so")
  foreach(library IN LISTS needed)
    get_filename_component(name "${library}" NAME)
    file(COPY_FILE "${library}" "${CMAKE_INSTALL_PREFIX}/qreduce/lib/${name}")
  endforeach()
]])
