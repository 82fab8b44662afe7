sluice_library(grpc PUBLIC sluice_server PRIVATE sluice_proto)
set_property(SOURCE open_inference.cc PROPERTY COMPILE_DEFINITIONS SLUICE_VERSION="${PROJECT_VERSION}")
