find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
pkg_check_modules(YAML_CPP REQUIRED IMPORTED_TARGET yaml-cpp)

sluice_library(commands EXCLUDE "^main\\.cc$"
  PUBLIC sluice_base sluice_engine sluice_hub sluice_parallel sluice_server
    $<$<BOOL:${SLUICE_GRPC}>:sluice_grpc>
  PRIVATE sluice_cuda sluice_harness
    CLI11::CLI11 CURL::libcurl nlohmann_json::nlohmann_json PkgConfig::YAML_CPP)
set_property(SOURCE serve.cc PROPERTY COMPILE_DEFINITIONS SLUICE_GRPC=$<BOOL:${SLUICE_GRPC}>)
set_property(SOURCE command_line.cc PROPERTY COMPILE_DEFINITIONS SLUICE_VERSION="${PROJECT_VERSION}")
# These run once, and optimizing CLI11 and nlohmann/json would double their compile time.
set_property(SOURCE command_line.cc bench/report.cc PROPERTY COMPILE_OPTIONS -O0)
set_property(SOURCE selftest/limits.cc PROPERTY COMPILE_OPTIONS -ffp-contract=fast)

add_executable(sluice_cli main.cc)
target_link_libraries(sluice_cli PRIVATE sluice_commands)
set_target_properties(sluice_cli PROPERTIES
  OUTPUT_NAME sluice RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
