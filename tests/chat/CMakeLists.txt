sluice_test(chat EXCLUDE "^probe/" LINK sluice_chat)

add_executable(template_probe EXCLUDE_FROM_ALL probe/template_probe.cc)
target_link_libraries(template_probe PRIVATE sluice_chat)
set_target_properties(template_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(tests template_probe)
