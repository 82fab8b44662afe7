# Gloo's own CMake package would also link Redis and InfiniBand, which are not used.
find_library(SLUICE_GLOO gloo REQUIRED)
sluice_library(gloo PUBLIC sluice_kernels PRIVATE ${SLUICE_GLOO})
