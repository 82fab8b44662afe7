sluice_test(gloo LINK sluice_gloo sluice_harness)
