sluice_library(chat PUBLIC sluice_base sluice_text)
