# A header-only target, for GPU compilers.
add_library(qr_headers INTERFACE)
target_include_directories(qr_headers INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(qr_headers INTERFACE tl::expected)
target_compile_definitions(qr_headers INTERFACE QR_RELEASE="${PROJECT_VERSION}")

add_library(qr_proto STATIC
  base/doorbell.cc base/error.cc base/fmt.cc base/host_heap.cc base/host_memory.cc base/quoting.cc
  base/socket.cc shared/control_block.cc shared/failure.cc wire/attach.cc wire/call.cc
  wire/names.cc wire/plan.cc)
target_link_libraries(qr_proto PUBLIC qr_headers Threads::Threads PRIVATE Boost::headers)
target_link_options(qr_proto INTERFACE LINKER:--undefined=keep_own_fmt)
target_include_directories(qr_proto SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)

# Makes a shared library export only qr_*, and fail to link if it needs anything undeclared.
function(qr_limit_exports target)
  set(map ${PROJECT_SOURCE_DIR}/proto/exports.map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${map} LINKER:-z,defs)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${map})
endfunction()

# The gRPC service is a separate library, which libqreduce never links. It is compiled through the
# symlink proto/control.proto, since gRPC reflection shows that file name to clients.
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)
set(control_sources ${generated}/proto/control.pb.cc ${generated}/proto/control.grpc.pb.cc)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${control_sources} ${generated}/proto/control.pb.h ${generated}/proto/control.grpc.pb.h
  COMMAND ${PROTOC} -I ${PROJECT_SOURCE_DIR} --cpp_out=${generated} --grpc_out=${generated}
          --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${CMAKE_CURRENT_SOURCE_DIR}/control.proto
  DEPENDS control.proto
  VERBATIM)
add_library(qr_control STATIC ${control_sources})
target_include_directories(qr_control SYSTEM PUBLIC ${generated})
target_compile_options(qr_control PRIVATE -w)
target_link_libraries(qr_control PUBLIC PkgConfig::grpc)
