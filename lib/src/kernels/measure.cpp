#include "kernels/measure.h"

#include <algorithm>
#include <cfloat>

#include "base/bytes.h"
#include "kernels/cast.h"
#include "kernels/dispatch.h"
#include "model/dtype.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/measure.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ckpt::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
bool any_with_all_bits(const std::byte* data, std::size_t size, T mask) {
  T found = 0;
  for (std::size_t i = 0; i < size / sizeof(T); ++i) {
    found |= (load<T>(data + i * sizeof(T)) & mask) == mask ? T{1} : T{0};
  }
  return found != 0;
}

}  // namespace

// Assumes that the values are finite; if not, the mean or the deviations will not be either.
// With `kPivots`, it sums their differences from the first, which lose little to cancellation.
template <bool kPivots, class T>
Moments moments_of(const T* values, std::size_t count, const std::byte* upcoming) {
  const hn::ScalableTag<T> narrow;
  const hn::ScalableTag<double> d;
  const double pivot = kPivots ? values[0] : 0;
  const auto offsets = [&](const T* from) HWY_ATTR {
    if constexpr (std::is_same_v<T, double>) {
      return hn::Sub(hn::LoadU(d, from), hn::Set(d, pivot));
    } else {
      const auto wide = hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, decltype(d)>(), from));
      return kPivots ? hn::Sub(wide, hn::Set(d, pivot)) : wide;
    }
  };
  constexpr std::size_t kWays = 4;
  const std::size_t step = kWays * hn::Lanes(d);
  auto low = hn::Set(narrow, values[0]);
  auto high = low;
  auto sum0 = hn::Zero(d), sum1 = sum0, squares0 = sum0, squares1 = sum0, squares2 = sum0,
       squares3 = sum0;
  std::size_t at = 0;
  for (; at + step <= count; at += step) {
    // Half of the next batch comes in from memory meanwhile, and half during the histogram.
    __builtin_prefetch(upcoming + at * sizeof(T) / 2);
    for (std::size_t i = 0; i < step; i += hn::Lanes(narrow)) {
      low = hn::Min(low, hn::LoadU(narrow, values + at + i));
      high = hn::Max(high, hn::LoadU(narrow, values + at + i));
    }
    const auto offset0 = offsets(values + at);
    const auto offset1 = offsets(values + at + hn::Lanes(d));
    const auto offset2 = offsets(values + at + 2 * hn::Lanes(d));
    const auto offset3 = offsets(values + at + 3 * hn::Lanes(d));
    sum0 = hn::Add(sum0, hn::Add(offset0, offset1));
    sum1 = hn::Add(sum1, hn::Add(offset2, offset3));
    squares0 = hn::MulAdd(offset0, offset0, squares0);
    squares1 = hn::MulAdd(offset1, offset1, squares1);
    squares2 = hn::MulAdd(offset2, offset2, squares2);
    squares3 = hn::MulAdd(offset3, offset3, squares3);
  }
  Moments moments;
  moments.count = count;
  moments.min = hn::GetLane(hn::MinOfLanes(narrow, low));
  moments.max = hn::GetLane(hn::MaxOfLanes(narrow, high));
  double sum = hn::GetLane(hn::SumOfLanes(d, hn::Add(sum0, sum1)));
  double squares = hn::GetLane(
      hn::SumOfLanes(d, hn::Add(hn::Add(squares0, squares1), hn::Add(squares2, squares3))));
  for (; at < count; ++at) {
    const double value = values[at];
    moments.min = std::min(moments.min, value);
    moments.max = std::max(moments.max, value);
    sum += value - pivot;
    squares += (value - pivot) * (value - pivot);
  }
  const double shift = sum / static_cast<double>(count);
  moments.mean = pivot + shift;
  moments.squared_deviations =
      std::isfinite(squares) ? std::max(squares - sum * shift, 0.0) : HUGE_VAL;
  return moments;
}

// Weights lie around zero, and then need no pivot.
Moments moments_of_floats(const float* values, std::size_t count, const std::byte* upcoming) {
  const Moments plain = moments_of<false>(values, count, upcoming);
  const bool cancels =
      plain.mean * plain.mean * static_cast<double>(count) > 64 * plain.squared_deviations;
  return cancels ? moments_of<true>(values, count, upcoming) : plain;
}

Moments moments_of_doubles(const double* values, std::size_t count, const std::byte* upcoming) {
  return moments_of<true>(values, count, upcoming);
}

bool has_top_exponent(DType dtype, const std::byte* data, std::size_t size) {
  switch (dtype) {
    case DType::float16: return any_with_all_bits<std::uint16_t>(data, size, 0x7C00);
    case DType::bfloat16: return any_with_all_bits<std::uint16_t>(data, size, 0x7F80);
    case DType::float32: return any_with_all_bits<std::uint32_t>(data, size, 0x7F800000);
    default: return any_with_all_bits<std::uint64_t>(data, size, 0x7FF0000000000000);
  }
}

}  // namespace ckpt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt {

namespace {

// Stops early if `visit(values, upcoming data)` returns false. `T` holds every value of the dtype.
template <class T, class Visit>
bool for_each_batch(DType dtype, std::span<const std::byte> data, Visit&& visit) {
  constexpr DType kOwn = std::is_same_v<T, float> ? DType::float32 : DType::float64;
  const bool in_place =
      dtype == kOwn && reinterpret_cast<std::uintptr_t>(data.data()) % sizeof(T) == 0;
  alignas(64) T values[8192];
  const std::size_t size = item_size(dtype);
  const bool complex = family(dtype) == Family::complex;
  const std::size_t batch = std::size(values) / (complex ? 2 : 1);
  for (std::size_t at = 0; at < data.size(); at += batch * size) {
    const std::size_t count = std::min(batch, (data.size() - at) / size);
    if (!in_place)
      cast_elements(component_type(dtype), data.data() + at, kOwn,
                    reinterpret_cast<std::byte*>(values), complex ? 2 * count : count);
    for (std::size_t i = 0; complex && i < count; ++i) {
      const bool nan = std::isnan(values[2 * i]) || std::isnan(values[2 * i + 1]);
      values[i] = nan ? NAN : std::hypot(values[2 * i], values[2 * i + 1]);
    }
    const T* first = in_place ? reinterpret_cast<const T*>(data.data() + at) : values;
    if (!visit(std::span(first, count), data.data() + at + count * size)) return false;
  }
  return true;
}

Moments quick_moments(std::span<const float> values, const std::byte* upcoming) {
  return CKPT_DISPATCH(moments_of_floats)(values.data(), values.size(), upcoming);
}

Moments quick_moments(std::span<const double> values, const std::byte* upcoming) {
  return CKPT_DISPATCH(moments_of_doubles)(values.data(), values.size(), upcoming);
}

template <class T>
Moments measure_carefully(std::span<const T> values, std::vector<T>& finite,
                          const std::byte* upcoming) {
  Moments specials;
  finite.clear();
  for (const T value : values) {
    if (std::isfinite(value)) {
      finite.push_back(value);
    } else {
      ++(std::isnan(value) ? specials.nans : specials.infinities);
    }
  }
  if (finite.empty()) return specials;
  if (const Moments rest = quick_moments(finite, upcoming); std::isfinite(rest.mean)) {
    specials.merge(rest);
  } else {
    // Their sum is beyond a double, though their mean is not.
    for (const double value : finite) specials.merge({1, 0, 0, value, value, value, 0});
  }
  return specials;
}

template <class T>
Moments measure_as(DType dtype, std::span<const std::byte> data, Histogram* histogram) {
  Moments total;
  std::vector<T> finite;
  for_each_batch<T>(dtype, data, [&](std::span<const T> values, const std::byte* upcoming) {
    Moments batch = quick_moments(values, upcoming);
    if (!std::isfinite(batch.squared_deviations)) {
      batch = measure_carefully(values, finite, upcoming);
      values = finite;
    }
    if (histogram != nullptr && batch.count > 0)
      histogram->add(values, batch.min, batch.max, upcoming);
    total.merge(batch);
    return true;
  });
  return total;
}

}  // namespace

void Moments::merge(const Moments& other) {
  nans += other.nans;
  infinities += other.infinities;
  if (other.count == 0) return;
  min = std::min(min, other.min);
  max = std::max(max, other.max);
  const auto own = static_cast<double>(count);
  count += other.count;
  const double share = static_cast<double>(other.count) / static_cast<double>(count);
  const double gap = other.mean - mean;
  mean = std::isfinite(gap) ? mean + gap * share : mean * (1 - share) + other.mean * share;
  squared_deviations += other.squared_deviations + (own > 0 ? gap * own * gap * share : 0);
}

Moments measure(DType dtype, std::span<const std::byte> data, Histogram* histogram) {
  const bool fits_floats = family(dtype) == Family::floating && dtype != DType::float64;
  return fits_floats ? measure_as<float>(dtype, data, histogram)
                     : measure_as<double>(dtype, data, histogram);
}

bool all_finite(DType dtype, std::span<const std::byte> data) {
  if (!is_inexact(dtype)) return true;
  if (item_size(dtype) > 1) {
    return !CKPT_DISPATCH(has_top_exponent)(component_type(dtype), data.data(), data.size());
  }
  const Moments moments = measure(dtype, data);
  return moments.nans + moments.infinities == 0;
}

bool all_zero(DType dtype, std::span<const std::byte> data) {
  return for_each_batch<double>(is_numeric(dtype) ? dtype : DType::uint8, data,
                                [](std::span<const double> values, const std::byte*) {
                                  return std::all_of(values.begin(), values.end(),
                                                     [](double value) { return value == 0; });
                                });
}

}  // namespace ckpt
#endif
