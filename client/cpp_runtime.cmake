# For a library that is loaded into other people's processes. If it brought the system's libstdc++,
# a newer one that the process needs later, as conda's PyTorch does, could no longer be loaded.
function(qr_hide_cpp_runtime target)
  # A sanitizer must be able to replace parts of it.
  if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    return()
  endif()
  # libgcc_s must be shared for exceptions to pass between libraries. With an RPATH in place of a
  # RUNPATH, the loader also looks for it where the program keeps its own.
  target_link_options(${target} PRIVATE
    -static-libstdc++ LINKER:--exclude-libs,libstdc++.a,--gc-sections,--disable-new-dtags)
endfunction()
