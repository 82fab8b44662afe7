sluice_library(engine EXCLUDE "^checkpoint/hub/" PUBLIC sluice_base sluice_kernels sluice_scheduler)

add_subdirectory(checkpoint/hub)
