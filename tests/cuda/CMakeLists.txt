if(NOT SLUICE_CUDA)
  add_test(NAME cuda COMMAND ${CMAKE_COMMAND} -E echo "skipped: this build has no CUDA back end")
  set_tests_properties(cuda PROPERTIES SKIP_REGULAR_EXPRESSION "skipped")
  return()
endif()

# The simulator's reports say which kernels ran. tests/e2e/test_kernel_code.py reads them.
set(reports ${PROJECT_BINARY_DIR}/tests/gpusim-reports)
file(MAKE_DIRECTORY ${reports})
add_custom_target(cuda_tests)
add_dependencies(tests cuda_tests)

# X_test.cc becomes cuda_X_test, along with X_test.cu if it has kernels of its own.
file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cc)
list(TRANSFORM suites REPLACE "_test\\.cc$" "")
foreach(suite ${suites})
  set(target cuda_${suite}_test)
  file(GLOB sources CONFIGURE_DEPENDS ${suite}_test.cc ${suite}_test.cu)
  add_executable(${target} EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${target} PRIVATE sluice_test_main sluice_harness sluice_cuda)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  set_target_properties(${target} PROPERTIES
    LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(cuda_tests ${target})
  add_test(NAME cuda_${suite} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND ${PROJECT_BINARY_DIR}/gpusim-run --arch sm_90a --report ${reports}/${suite}.json
            -- $<TARGET_FILE:${target}>)
endforeach()
