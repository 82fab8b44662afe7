sluice_library(engine EXCLUDE "^checkpoint/hub/"
  PUBLIC sluice_base sluice_kernels sluice_scheduler PRIVATE sluice_cuda sluice_harness)

add_subdirectory(checkpoint/hub)
