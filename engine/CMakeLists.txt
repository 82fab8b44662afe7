sluice_library(engine EXCLUDE "^checkpoint/hub/"
  PUBLIC sluice_base sluice_kernels sluice_scheduler PRIVATE sluice_cuda sluice_harness)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/checkpoint/hub/CMakeLists.txt)
  add_subdirectory(checkpoint/hub)
endif()
