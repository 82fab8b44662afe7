sluice_library(grpc PUBLIC sluice_server PRIVATE sluice_proto)
