sluice_test(scheduler LINK sluice_scheduler)
