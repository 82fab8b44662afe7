sluice_test(kernels EXCLUDE "^tools/" LINK sluice_harness)

add_executable(kernel_fingerprint EXCLUDE_FROM_ALL tools/fingerprint.cc)
target_link_libraries(kernel_fingerprint PRIVATE sluice_harness)
set_target_properties(kernel_fingerprint PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(tests kernel_fingerprint)
