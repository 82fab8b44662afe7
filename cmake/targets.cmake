# Sets `out` to the .cc files under this folder, less those whose relative path matches `exclude`.
function(sluice_sources out exclude)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
  if(exclude)
    list(FILTER sources EXCLUDE REGEX ${exclude})
  endif()
  set(${out} ${sources} PARENT_SCOPE)
endfunction()

# sluice_library(NAME [EXCLUDE regex] [PUBLIC libraries...] [PRIVATE libraries...])
# Builds this folder as sluice_NAME.
function(sluice_library name)
  cmake_parse_arguments(ARG "" "EXCLUDE" "PUBLIC;PRIVATE" ${ARGN})
  sluice_sources(sources "${ARG_EXCLUDE}")
  add_library(sluice_${name} STATIC ${sources})
  target_include_directories(sluice_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(sluice_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# sluice_test(NAME [EXCLUDE regex] LINK libraries...)
# Builds this folder as tests/NAME_test, part of the `tests` target and of ctest.
function(sluice_test name)
  cmake_parse_arguments(ARG "" "EXCLUDE" "LINK" ${ARGN})
  sluice_sources(sources "${ARG_EXCLUDE}")
  add_executable(${name}_test EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${name}_test PRIVATE sluice_test_main ${ARG_LINK})
  # Catch2's macros take several times longer to compile when optimized.
  target_compile_options(${name}_test PRIVATE -O0)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(tests ${name}_test)
  add_test(NAME ${name} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()
