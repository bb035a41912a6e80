#pragma once

#include "kernels/instruction_set.h"

// Included first by each kernel file that Highway compiles once per instruction set.
// The sets left out add compile time but no speed: these loops are bound by memory.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#endif

// `CKPT_DISPATCH(f)` is the build of `f` that suits this processor. Highway's own dispatch needs
// its library, which in version 1.0 calibrates a timer as it loads: 4.5 ms of every command.
#if defined(__x86_64__)
#define CKPT_DISPATCH(name)                                                \
  ::ckpt::best_build<decltype(&HWY_STATIC_DISPATCH(name))>(                \
      HWY_CHOOSE_AVX3(name), HWY_CHOOSE_AVX2(name), HWY_CHOOSE_SSE4(name), \
      &HWY_STATIC_DISPATCH(name))
#else
#define CKPT_DISPATCH(name) HWY_STATIC_DISPATCH(name)
#endif
