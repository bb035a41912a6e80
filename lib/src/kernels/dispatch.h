#pragma once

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

namespace ckpt {

template <class Function>
Function best_build(Function avx512, Function avx2, Function sse4, Function anywhere) {
  if (!__builtin_cpu_supports("sse4.2") || !__builtin_cpu_supports("aes") ||
      !__builtin_cpu_supports("pclmul"))
    return anywhere;
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi2");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd");
  if (has_avx512 && avx512 != nullptr) return avx512;
  if (has_avx2 && avx2 != nullptr) return avx2;
  return sse4 != nullptr ? sse4 : anywhere;
}

}  // namespace ckpt
#else
#define CKPT_DISPATCH(name) HWY_STATIC_DISPATCH(name)
#endif
