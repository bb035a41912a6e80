#pragma once

// Included first by each kernel file that Highway compiles once per instruction set.
// The sets left out add compile time but no speed: these loops are bound by memory.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#endif
