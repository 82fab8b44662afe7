sluice_library(harness PUBLIC sluice_kernels)
