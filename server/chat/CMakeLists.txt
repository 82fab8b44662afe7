sluice_library(chat PUBLIC sluice_base sluice_grammar sluice_text)
