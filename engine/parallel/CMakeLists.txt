find_package(OpenSSL REQUIRED)

# Loading a rank needs these. The rest of this folder is built on top of the engine.
file(GLOB_RECURSE shares CONFIGURE_DEPENDS layout.cc placement.cc placement/*.cc)
target_sources(sluice_engine PRIVATE ${shares})

if(SLUICE_GRPC)
  set(other_transport "absent")
else()
  set(other_transport "grpc/")
endif()
sluice_library(parallel EXCLUDE "^(layout|placement|${other_transport})"
  PUBLIC sluice_engine PRIVATE OpenSSL::Crypto $<$<BOOL:${SLUICE_GRPC}>:sluice_proto>)
set_property(SOURCE handshake.cc PROPERTY COMPILE_DEFINITIONS SLUICE_VERSION="${PROJECT_VERSION}")
