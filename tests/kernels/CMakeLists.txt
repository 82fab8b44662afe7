add_library(sluice_kernel_harness STATIC EXCLUDE_FROM_ALL harness/cases.cc)
target_link_libraries(sluice_kernel_harness PUBLIC sluice_kernels)

sluice_test(kernels EXCLUDE "^(harness|tools)/" LINK sluice_kernel_harness)

add_executable(kernel_fingerprint EXCLUDE_FROM_ALL tools/fingerprint.cc)
add_executable(kernel_bench EXCLUDE_FROM_ALL tools/bench.cc tools/limits.cc)
set_source_files_properties(tools/limits.cc PROPERTIES
  COMPILE_OPTIONS "-march=native;-ffp-contract=fast")
foreach(tool kernel_fingerprint kernel_bench)
  target_link_libraries(${tool} PRIVATE sluice_kernel_harness)
  set_target_properties(${tool} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(tests ${tool})
endforeach()
