#pragma once

// Debian 12 has Catch2 version 2, and newer systems version 3.
#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#else
#define CATCH_CONFIG_FAST_COMPILE
#define CATCH_CONFIG_DISABLE_MATCHERS
#include <catch2/catch.hpp>
#endif

#include <cstdio>

/// Ends the test case in a way that CTest reports as skipped.
#define SKIP_UNLESS(condition, reason)    \
  if (!(condition)) {                     \
    std::printf("SKIPPED: %s\n", reason); \
    return;                               \
  }
