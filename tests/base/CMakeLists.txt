sluice_test(base LINK sluice_base)
