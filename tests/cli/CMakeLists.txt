sluice_test(cli LINK sluice_commands)
