find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

sluice_library(hub
  PUBLIC sluice_base
  PRIVATE CURL::libcurl OpenSSL::Crypto nlohmann_json::nlohmann_json)
set_source_files_properties(http.cc PROPERTIES COMPILE_DEFINITIONS SLUICE_VERSION="${PROJECT_VERSION}")
