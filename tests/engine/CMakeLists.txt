sluice_test(engine LINK sluice_engine)
