// Compiled only for Catch2 v2; v3 brings its own main.
#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
