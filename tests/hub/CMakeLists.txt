# The tests themselves are in tests/e2e/test_download.py.
add_executable(hub_probe EXCLUDE_FROM_ALL hub_probe.cc)
target_link_libraries(hub_probe PRIVATE sluice_hub)
set_target_properties(hub_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(tests hub_probe)
