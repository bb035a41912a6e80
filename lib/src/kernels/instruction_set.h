#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace ckpt {

/// Those that the kernels are compiled for. Each includes the ones before it.
enum class InstructionSet : std::uint8_t { baseline, sse4, avx2, avx512 };

/// The best that this processor has. Only on x86-64 is there a choice.
inline InstructionSet host_instruction_set() {
#if defined(__x86_64__)
  const bool has_sse4 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("aes") &&
                        __builtin_cpu_supports("pclmul");
  const bool has_avx2 = has_sse4 && __builtin_cpu_supports("avx2") &&
                        __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd");
  if (has_avx512) return InstructionSet::avx512;
  if (has_avx2) return InstructionSet::avx2;
  if (has_sse4) return InstructionSet::sse4;
#endif
  return InstructionSet::baseline;
}

/// Tests lower this, to run the builds that older processors get.
inline std::atomic<InstructionSet> instruction_set_cap = InstructionSet::avx512;

/// The best of a function's builds that may run. One that was not compiled is null.
template <class Function>
Function best_build(Function avx512, Function avx2, Function sse4, Function baseline) {
  const InstructionSet best =
      std::min(host_instruction_set(), instruction_set_cap.load(std::memory_order_relaxed));
  if (best >= InstructionSet::avx512 && avx512 != nullptr) return avx512;
  if (best >= InstructionSet::avx2 && avx2 != nullptr) return avx2;
  if (best >= InstructionSet::sse4 && sse4 != nullptr) return sse4;
  return baseline;
}

}  // namespace ckpt
