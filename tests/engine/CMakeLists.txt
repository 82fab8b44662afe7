sluice_test(engine LINK sluice_engine sluice_harness)
