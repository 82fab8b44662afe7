sluice_test(parallel LINK sluice_parallel)
