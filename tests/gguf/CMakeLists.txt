sluice_test(gguf LINK sluice_engine sluice_text)
