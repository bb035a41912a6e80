// Compiled without fused multiply-add.
#include "kernels/accumulate.h"

#include <cmath>

#include "base/bytes.h"
#include "kernels/dispatch.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/accumulate.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

// Plain loops, which the compiler vectorises once for each instruction set.
HWY_BEFORE_NAMESPACE();
namespace ckpt::HWY_NAMESPACE {
namespace {

template <class T, bool kIsFirst>
void weigh_each(const std::byte* HWY_RESTRICT elements, double weight, double* HWY_RESTRICT sums,
                std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const double term = weight * load<T>(elements + i * sizeof(T));
    sums[i] = kIsFirst ? term : sums[i] + term;
  }
}

}  // namespace

void weigh_all(DType dtype, const std::byte* elements, double weight, bool is_first, double* sums,
               std::size_t count) {
  const auto weigh = dtype == DType::float32
                         ? (is_first ? weigh_each<float, true> : weigh_each<float, false>)
                         : (is_first ? weigh_each<double, true> : weigh_each<double, false>);
  weigh(elements, weight, sums, count);
}

bool add_all(std::byte* HWY_RESTRICT elements, const float* HWY_RESTRICT terms, std::size_t count) {
  unsigned lost = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto old = load<float>(elements + i * sizeof(float));
    const float sum = old + terms[i];
    store(elements + i * sizeof(float), sum);
    lost |= (std::abs(old) < HUGE_VALF ? 1U : 0U) & (std::abs(sum) < HUGE_VALF ? 0U : 1U);
  }
  return lost == 0;
}

}  // namespace ckpt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt {

void add_weighted(DType dtype, const std::byte* elements, double weight, bool is_first,
                  std::span<double> sums) {
  CKPT_DISPATCH(weigh_all)(dtype, elements, weight, is_first, sums.data(), sums.size());
}

bool add_floats(std::byte* elements, std::span<const float> terms) {
  return CKPT_DISPATCH(add_all)(elements, terms.data(), terms.size());
}

}  // namespace ckpt
#endif
