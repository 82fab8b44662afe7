# XGrammar's parser and token masks, from its makers' source package. text/grammar has its own
# readers of schemas and grammars, so XGrammar's are not compiled.

set(version 0.2.9)
set(sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
set(SLUICE_DOWNLOADS ${PROJECT_SOURCE_DIR}/build/downloads CACHE PATH
  "Where source archives are kept, for all build folders")
set(package xgrammar-${version})
set(archive ${SLUICE_DOWNLOADS}/${package}.tar.gz)
set(root ${CMAKE_CURRENT_BINARY_DIR}/${package})

# NOTICE is the last to be unpacked.
if(NOT EXISTS ${root}/NOTICE)
  if(NOT EXISTS ${archive})
    message(NOTICE "Downloading ${package} with pip")
    execute_process(COMMAND
      ${PROJECT_SOURCE_DIR}/scripts/fetch_source.sh xgrammar ${version} ${sha256} ${SLUICE_DOWNLOADS})
  endif()
  if(NOT EXISTS ${archive})
    message(FATAL_ERROR "pip could not download XGrammar's source. To build offline, put "
      "${package}.tar.gz from the Python Package Index into ${SLUICE_DOWNLOADS}")
  endif()
  file(SHA256 ${archive} found)
  if(NOT found STREQUAL sha256)
    message(FATAL_ERROR "${archive} is not the pinned archive. Delete it to download it again")
  endif()
  set(parts cpp include 3rdparty/picojson 3rdparty/dlpack/include)
  list(TRANSFORM parts PREPEND ${package}/)
  foreach(patterns "${parts}" ${package}/NOTICE)
    file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${CMAKE_CURRENT_BINARY_DIR}
      PATTERNS ${patterns})
  endforeach()
endif()

# picojson, which XGrammar includes, asks that its licence go with binaries. It heads the file.
file(READ ${root}/NOTICE notice)
file(READ ${root}/3rdparty/picojson/picojson.h picojson LIMIT 4096)
string(FIND "${picojson}" "*/" end)
string(SUBSTRING "${picojson}" 0 ${end} picojson)
set(SLUICE_XGRAMMAR_NOTICE ${CMAKE_CURRENT_BINARY_DIR}/NOTICE PARENT_SCOPE)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/NOTICE
  "${notice}\nUnder the Apache License 2.0. It includes picojson:\n\n${picojson}*/\n")

# Every kind of build compiles it alike, so that ccache does so once. Only fuzzing instruments it.
if(NOT SLUICE_SANITIZE MATCHES fuzzer)
  string(TOUPPER ${CMAKE_BUILD_TYPE} type)
  set(CMAKE_CXX_FLAGS_${type} "-O2 -DNDEBUG")
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "" COMPILE_DEFINITIONS "")
endif()

set(sources
  compiled_grammar fsm grammar_builder grammar_functor grammar_matcher support/logging
  support/recursion_guard testing)
list(TRANSFORM sources REPLACE .+ ${root}/cpp/\\0.cc)
include(patches.cmake)
add_library(xgrammar STATIC ${sources})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(xgrammar SYSTEM PUBLIC
  ${root}/include ${root}/cpp ${root}/3rdparty/picojson ${root}/3rdparty/dlpack/include)
target_compile_definitions(xgrammar PUBLIC
  XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0)

# The linker drops the functions that call into the files left out.
target_compile_options(xgrammar PRIVATE -w -ffunction-sections -fdata-sections)
target_link_options(xgrammar INTERFACE LINKER:--gc-sections)
if(SLUICE_SANITIZE MATCHES fuzzer)  # whose coverage tables keep every function
  target_link_options(xgrammar INTERFACE LINKER:--unresolved-symbols=ignore-all)
endif()
