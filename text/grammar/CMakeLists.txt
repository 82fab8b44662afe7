# A target of its own, so that nothing else sees XGrammar.
sluice_library(grammar PUBLIC sluice_text PRIVATE xgrammar PkgConfig::UTF8PROC)
