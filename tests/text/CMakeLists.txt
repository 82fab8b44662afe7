sluice_test(text EXCLUDE "^probe/" LINK sluice_text)

add_executable(tokenizer_probe EXCLUDE_FROM_ALL probe/tokenizer_probe.cc)
target_link_libraries(tokenizer_probe PRIVATE sluice_text)
set_target_properties(tokenizer_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(tests tokenizer_probe)
