#include "kernels/measure.h"

#include <algorithm>
#include <cfloat>

#include "kernels/cast.h"
#include "kernels/dispatch.h"
#include "model/bytes.h"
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
// Sums of differences from a value among them lose little to cancellation.
Moments moments_of(const double* values, std::size_t count) {
  const hn::ScalableTag<double> d;
  const std::size_t lanes = hn::Lanes(d);
  const double pivot = values[0];
  const auto pivots = hn::Set(d, pivot);
  auto low0 = pivots, low1 = pivots, high0 = pivots, high1 = pivots;
  auto sum0 = hn::Zero(d), sum1 = sum0, squares0 = sum0, squares1 = sum0;
  std::size_t at = 0;
  for (; at + 2 * lanes <= count; at += 2 * lanes) {
    const auto first = hn::LoadU(d, values + at);
    const auto second = hn::LoadU(d, values + at + lanes);
    low0 = hn::Min(low0, first);
    low1 = hn::Min(low1, second);
    high0 = hn::Max(high0, first);
    high1 = hn::Max(high1, second);
    const auto offset0 = hn::Sub(first, pivots);
    const auto offset1 = hn::Sub(second, pivots);
    sum0 = hn::Add(sum0, offset0);
    sum1 = hn::Add(sum1, offset1);
    squares0 = hn::MulAdd(offset0, offset0, squares0);
    squares1 = hn::MulAdd(offset1, offset1, squares1);
  }
  Moments moments;
  moments.count = count;
  moments.min = hn::GetLane(hn::MinOfLanes(d, hn::Min(low0, low1)));
  moments.max = hn::GetLane(hn::MaxOfLanes(d, hn::Max(high0, high1)));
  double sum = hn::GetLane(hn::SumOfLanes(d, hn::Add(sum0, sum1)));
  double squares = hn::GetLane(hn::SumOfLanes(d, hn::Add(squares0, squares1)));
  for (; at < count; ++at) {
    moments.min = std::min(moments.min, values[at]);
    moments.max = std::max(moments.max, values[at]);
    sum += values[at] - pivot;
    squares += (values[at] - pivot) * (values[at] - pivot);
  }
  const double shift = sum / static_cast<double>(count);
  moments.mean = pivot + shift;
  moments.squared_deviations =
      std::isfinite(squares) ? std::max(squares - sum * shift, 0.0) : HUGE_VAL;
  return moments;
}

// A value that is not finite gets the number after the last bin.
void number_bins(const double* HWY_RESTRICT values, std::size_t count, double half_min,
                 double scale, std::uint8_t* HWY_RESTRICT bins) {
  constexpr double kLastBin = kHistogramBins - 1;
  for (std::size_t i = 0; i < count; ++i) {
    const double place = (values[i] * 0.5 - half_min) * scale;
    const double inside = place < kLastBin ? place : kLastBin;
    const double bin = std::abs(values[i]) <= DBL_MAX ? inside : kLastBin + 1;
    bins[i] = static_cast<std::uint8_t>(static_cast<std::int32_t>(bin));
  }
}

// One vector pass for each bin beats scattered increments, which wait on each other.
void tally_bins(const std::uint8_t* bins, std::size_t count, Histogram& histogram) {
  const hn::ScalableTag<std::uint8_t> d;
  const std::size_t whole = count - count % hn::Lanes(d);
  for (std::size_t bin = 0; bin < kHistogramBins; ++bin) {
    const auto wanted = hn::Set(d, static_cast<std::uint8_t>(bin));
    std::size_t total = 0;
    for (std::size_t at = 0; at < whole; at += hn::Lanes(d)) {
      total += hn::CountTrue(d, hn::Eq(hn::LoadU(d, bins + at), wanted));
    }
    histogram[bin] += total;
  }
  for (std::size_t at = whole; at < count; ++at) {
    if (bins[at] < kHistogramBins) ++histogram[bins[at]];
  }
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

HWY_EXPORT(moments_of);
HWY_EXPORT(number_bins);
HWY_EXPORT(tally_bins);
HWY_EXPORT(has_top_exponent);

namespace {

constexpr std::size_t kBatch = 1024;

// Stops early if `visit` returns false.
template <class Visit>
bool for_each_batch(DType dtype, std::span<const std::byte> data, Visit&& visit) {
  alignas(64) double values[2 * kBatch];
  const std::size_t size = item_size(dtype);
  const bool complex = family(dtype) == Family::complex;
  for (std::size_t at = 0; at < data.size(); at += kBatch * size) {
    const std::size_t count = std::min(kBatch, (data.size() - at) / size);
    widen_to_double(component_type(dtype), data.data() + at, values, complex ? 2 * count : count);
    for (std::size_t i = 0; complex && i < count; ++i) {
      const bool nan = std::isnan(values[2 * i]) || std::isnan(values[2 * i + 1]);
      values[i] = nan ? NAN : std::hypot(values[2 * i], values[2 * i + 1]);
    }
    if (!visit(std::span(values, count))) return false;
  }
  return true;
}

Moments measure_carefully(std::span<double> values) {
  Moments specials;
  std::size_t finite = 0;
  for (const double value : values) {
    if (std::isfinite(value)) {
      values[finite++] = value;
    } else {
      ++(std::isnan(value) ? specials.nans : specials.infinities);
    }
  }
  if (finite == 0) return specials;
  if (const Moments rest = HWY_DYNAMIC_DISPATCH(moments_of)(values.data(), finite);
      std::isfinite(rest.mean)) {
    specials.merge(rest);
  } else {
    // Their sum is beyond a double, though their mean is not.
    for (const double value : values.first(finite))
      specials.merge({1, 0, 0, value, value, value, 0});
  }
  return specials;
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

Moments measure(DType dtype, std::span<const std::byte> data) {
  Moments total;
  for_each_batch(dtype, data, [&](std::span<double> values) {
    const Moments quick = HWY_DYNAMIC_DISPATCH(moments_of)(values.data(), values.size());
    total.merge(std::isfinite(quick.squared_deviations) ? quick : measure_carefully(values));
    return true;
  });
  return total;
}

Histogram count_into_bins(DType dtype, std::span<const std::byte> data, double min, double max) {
  // In halves, since the whole range of doubles is not a double.
  const double half_range = max * 0.5 - min * 0.5;
  const double scale = half_range > 0 ? std::min(kHistogramBins / half_range, DBL_MAX) : 0;
  Histogram histogram{};
  for_each_batch(dtype, data, [&](std::span<double> values) {
    alignas(64) std::uint8_t bins[kBatch];
    HWY_DYNAMIC_DISPATCH(number_bins)(values.data(), values.size(), min * 0.5, scale, bins);
    HWY_DYNAMIC_DISPATCH(tally_bins)(bins, values.size(), histogram);
    return true;
  });
  return histogram;
}

bool all_finite(DType dtype, std::span<const std::byte> data) {
  if (!is_inexact(dtype)) return true;
  if (item_size(dtype) > 1) {
    return !HWY_DYNAMIC_DISPATCH(has_top_exponent)(component_type(dtype), data.data(), data.size());
  }
  const Moments moments = measure(dtype, data);
  return moments.nans + moments.infinities == 0;
}

bool all_zero(DType dtype, std::span<const std::byte> data) {
  return for_each_batch(
      is_numeric(dtype) ? dtype : DType::uint8, data, [](std::span<double> values) {
        return std::all_of(values.begin(), values.end(), [](double value) { return value == 0; });
      });
}

}  // namespace ckpt
#endif
