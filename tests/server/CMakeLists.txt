sluice_test(server LINK sluice_server)
