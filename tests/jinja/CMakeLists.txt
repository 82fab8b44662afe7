sluice_test(jinja LINK sluice_text)
