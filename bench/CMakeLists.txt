add_executable(null-executor EXCLUDE_FROM_ALL null_executor.cc)
target_link_libraries(null-executor PRIVATE sluice_server)
set_target_properties(null-executor PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
