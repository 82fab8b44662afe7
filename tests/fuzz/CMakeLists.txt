# Each NAME_fuzzer.cc is a libFuzzer target. An ordinary build only compiles them, so they cannot rot.
file(GLOB fuzzers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_fuzzer.cc)
if(NOT SLUICE_SANITIZE MATCHES fuzzer)
  if(NOT SLUICE_SANITIZE)
    add_library(fuzzers OBJECT EXCLUDE_FROM_ALL ${fuzzers})
    target_compile_options(fuzzers PRIVATE -O0)
    target_link_libraries(fuzzers PRIVATE sluice_base)
    add_dependencies(tests fuzzers)
  endif()
  return()
endif()

# The parsers within the engine and the server. Instrumenting the rest would take many minutes.
set(parsers
  engine/checkpoint/checkpoint.cc engine/checkpoint/config.cc engine/checkpoint/reading.cc
  engine/checkpoint/safetensors.cc engine/checkpoint/gguf/blocks.cc engine/checkpoint/gguf/config.cc
  engine/checkpoint/gguf/names.cc engine/checkpoint/gguf/tensors.cc
  kernels/dtype.cc kernels/weight.cc kernels/quant/code.cc kernels/quant/format.cc
  kernels/quant/row.cc
  server/json/reader.cc server/json/writer.cc server/openai/messages.cc server/openai/requests.cc
  server/validation.cc)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/)
add_library(sluice_parsers STATIC EXCLUDE_FROM_ALL ${parsers})
target_link_libraries(sluice_parsers PUBLIC sluice_chat)

add_custom_target(fuzzers)
foreach(source ${fuzzers})
  cmake_path(GET source STEM name)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  if(name MATCHES "^(schema|grammar)_")
    target_link_libraries(${name} PRIVATE sluice_grammar)
  else()
    target_link_libraries(${name} PRIVATE sluice_parsers)
  endif()
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(fuzzers ${name})
endforeach()
