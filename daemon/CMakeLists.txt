find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

add_library(qr_daemon STATIC
  acceptor.cc attach_server.cc block_budget.cc control_server.cc control_service.cc daemon.cc
  events.cc executor.cc group.cc group_description.cc group_memory.cc group_resources.cc planner.cc
  registry.cc tuning.cc)
target_link_libraries(qr_daemon PUBLIC qr_kernels qr_control spdlog::spdlog ${GRPC_REFLECTION})

add_executable(qreduced main.cc)
target_link_libraries(qreduced PRIVATE qr_daemon CLI11::CLI11)

add_library(qr_cli STATIC
  cli/control_client.cc cli/private_daemon.cc cli/process.cc cli/queries.cc cli/run.cc)
target_link_libraries(qr_cli PUBLIC qr_proto qr_control)

add_executable(qreduce_command cli/main.cc)
target_link_libraries(qreduce_command PRIVATE qr_cli CLI11::CLI11)
set_target_properties(qreduce_command PROPERTIES OUTPUT_NAME qreduce)
