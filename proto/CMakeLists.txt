if(NOT SLUICE_GRPC)
  return()
endif()

# From Protobuf 22 on, only its own config file knows its dependencies. Older ones ship none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR})
set(sources
  sluice/v1/inference.pb.cc sluice/v1/inference.grpc.pb.cc grpc/health/v1/health.pb.cc)
list(TRANSFORM sources PREPEND ${generated}/)
list(TRANSFORM sources REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE headers)

add_custom_command(
  OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc -I. --cpp_out=${generated} grpc/health/v1/health.proto
  COMMAND protobuf::protoc -I. --cpp_out=${generated} --grpc_out=${generated}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> sluice/v1/inference.proto
  DEPENDS grpc/health/v1/health.proto sluice/v1/inference.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMENT "Generating gRPC sources"
  VERBATIM)

add_library(sluice_proto STATIC ${sources} ${headers})
target_include_directories(sluice_proto SYSTEM PUBLIC ${generated})
target_compile_options(sluice_proto PRIVATE -w)
target_link_libraries(sluice_proto PUBLIC gRPC::grpc++ gRPC::grpc++_reflection protobuf::libprotobuf)
