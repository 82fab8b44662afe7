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
add_library(sluice_proto STATIC)

# add_proto(PATH [SERVICE]) compiles PATH.proto, and with SERVICE its gRPC stubs too.
function(add_proto path)
  set(outputs ${generated}/${path}.pb.cc ${generated}/${path}.pb.h)
  set(flags --cpp_out=${generated})
  if("SERVICE" IN_LIST ARGN)
    list(APPEND outputs ${generated}/${path}.grpc.pb.cc ${generated}/${path}.grpc.pb.h)
    list(APPEND flags
      --grpc_out=${generated} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  endif()
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND protobuf::protoc -I. ${flags} ${path}.proto
    DEPENDS ${path}.proto
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Generating sources from ${path}.proto"
    VERBATIM)
  target_sources(sluice_proto PRIVATE ${outputs})
endfunction()

add_proto(grpc/health/v1/health)
add_proto(inference/open_inference SERVICE)
add_proto(sluice/v1/inference SERVICE)
add_proto(sluice/cluster/v1/cluster SERVICE)

target_include_directories(sluice_proto SYSTEM PUBLIC ${generated})
target_compile_options(sluice_proto PRIVATE -w)
target_link_libraries(sluice_proto PUBLIC gRPC::grpc++ gRPC::grpc++_reflection protobuf::libprotobuf)
