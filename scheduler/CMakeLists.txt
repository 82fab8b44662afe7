sluice_library(scheduler PUBLIC sluice_base)
