sluice_test(grammar EXCLUDE "^probe/" LINK sluice_grammar)

add_executable(grammar_probe EXCLUDE_FROM_ALL probe/grammar_probe.cc)
target_link_libraries(grammar_probe PRIVATE sluice_grammar)
target_compile_options(grammar_probe PRIVATE -O0)
set_target_properties(grammar_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(tests grammar_probe)
