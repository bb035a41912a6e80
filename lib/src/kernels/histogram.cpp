#include "kernels/histogram.h"

#include <algorithm>
#include <cfenv>
#include <cfloat>

#include "kernels/dispatch.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/histogram.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ckpt::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
void count_one_by_one(const T* values, std::size_t count, T scale, std::uint64_t* ring) {
  for (std::size_t i = 0; i < count; ++i)
    ++ring[static_cast<std::uint32_t>(static_cast<std::int32_t>(std::floor(values[i] * scale))) %
           Histogram::kBins];
}

// Scattered increments wait on each other. Here the bins of four vectors become the bytes of one,
// in any order, and eight table lookups turn those into counters of four bits, two bins to a byte.
// `origin` is a multiple of 16 at most 15 below the lowest bin.
void count_floats(const float* values, std::size_t count, float scale, float origin,
                  std::uint64_t* ring, const std::byte* upcoming) {
  std::size_t at = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::CappedTag<float, 16> d;
  const hn::Repartition<std::uint8_t, decltype(d)> bytes;
  const hn::Repartition<std::uint64_t, decltype(d)> wide;
  constexpr std::size_t kPairs = Histogram::kBins / 2;
  alignas(16) static constexpr std::uint8_t kTables[2 * Histogram::kBins] = {
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 16};
  const std::size_t step = hn::Lanes(bytes);
  // Rounding down, one multiply-add leaves a value's bin in the lower or upper half of the sum.
  const hn::Repartition<std::uint16_t, decltype(d)> halves;
  const auto bins_at = [&](std::size_t part, float addend) HWY_ATTR {
    const auto loaded = hn::LoadU(d, values + at + part * hn::Lanes(d));
    return hn::BitCast(halves, hn::MulAdd(loaded, hn::Set(d, scale), hn::Set(d, addend - origin)));
  };
  const auto two_bins_at = [&](std::size_t part) HWY_ATTR {
    return hn::And(hn::OddEven(bins_at(part, 0x1.8p7F), bins_at(part + 1, 0x1.8p23F)),
                   hn::Set(halves, 15));
  };
  hn::Vec<decltype(bytes)> tables[kPairs];
  hn::Vec<decltype(wide)> totals[Histogram::kBins];
  for (std::size_t pair = 0; pair < kPairs; ++pair) {
    tables[pair] = hn::LoadDup128(bytes, kTables + 14 - 2 * pair);
    totals[2 * pair] = totals[2 * pair + 1] = hn::Zero(wide);
  }
  while (count - at >= step) {
    hn::Vec<decltype(bytes)> counters[kPairs];
    for (auto& counter : counters) counter = hn::Zero(bytes);
    for (const std::size_t last = std::min(at + 14 * step, count - step); at <= last; at += step) {
      __builtin_prefetch(upcoming + (count + at) * sizeof(float) / 2);
      const auto bins =
          hn::BitCast(bytes, hn::Or(two_bins_at(0), hn::ShiftLeft<8>(two_bins_at(2))));
      for (std::size_t pair = 0; pair < kPairs; ++pair)
        counters[pair] = hn::Add(counters[pair], hn::TableLookupBytes(tables[pair], bins));
    }
    for (std::size_t pair = 0; pair < kPairs; ++pair) {
      totals[2 * pair] =
          hn::Add(totals[2 * pair], hn::SumsOf8(hn::And(counters[pair], hn::Set(bytes, 0x0F))));
      totals[2 * pair + 1] = hn::Add(totals[2 * pair + 1], hn::SumsOf8(counters[pair]));
    }
  }
  for (std::size_t bin = 0; bin < Histogram::kBins; bin += 2) {
    const std::uint64_t low = hn::GetLane(hn::SumOfLanes(wide, totals[bin]));
    ring[bin] += low;
    ring[bin + 1] += (hn::GetLane(hn::SumOfLanes(wide, totals[bin + 1])) - low) / 16;
  }
#else
  static_cast<void>(origin);
  static_cast<void>(upcoming);
#endif
  count_one_by_one(values + at, count - at, scale, ring);
}

void count_doubles(const double* values, std::size_t count, double scale, std::uint64_t* ring) {
  count_one_by_one(values, count, scale, ring);
}

}  // namespace
}  // namespace ckpt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt {
namespace {

std::size_t slot_of(std::int64_t bin) {
  return static_cast<std::uint64_t>(bin) % Histogram::kBins;
}

}  // namespace

// A tiny negative value belongs in bin -1, but scaling it may round to zero. These allow for both.
std::int64_t Histogram::first_bin(int exponent) const {
  const auto bin = static_cast<std::int64_t>(std::floor(std::ldexp(min_, -exponent)));
  return min_ < 0 ? std::min<std::int64_t>(bin, -1) : bin;
}

std::int64_t Histogram::last_bin(int exponent) const {
  const double scaled = std::ldexp(max_, -exponent);
  return std::abs(scaled) < FLT_MIN ? 0 : static_cast<std::int64_t>(std::floor(scaled));
}

void Histogram::widen(double min, double max) {
  if (min >= min_ && max <= max_) return;
  const Histogram old = *this;
  min_ = std::min(min_, min);
  max_ = std::max(max_, max);
  // Narrower bins would have numbers beyond 32 bits, or a width whose inverse is no double.
  const double largest = std::max(-min_, max_);
  exponent_ = largest > 0 ? std::max(std::ilogb(largest) - 29, -1000) : -1000;
  if (const double half_range = max_ / 2 - min_ / 2; half_range > 0)
    exponent_ = std::max(exponent_, std::ilogb(half_range) - 3);
  while (last_bin(exponent_) - first_bin(exponent_) >= std::ssize(ring_)) ++exponent_;
  if (old.min_ > old.max_ || old.exponent_ == exponent_) return;
  ring_ = {};
  for (std::int64_t bin = old.first_bin(old.exponent_); bin <= old.last_bin(old.exponent_); ++bin)
    ring_[slot_of(bin >> std::min(exponent_ - old.exponent_, 62))] += old.ring_[slot_of(bin)];
}

void Histogram::add(std::span<const float> values, double min, double max,
                    const std::byte* upcoming) {
  widen(min, max);
  if (min == max) {
    ring_[slot_of(static_cast<std::int64_t>(std::floor(std::ldexp(min, -exponent_))))] +=
        values.size();
  } else if (std::abs(exponent_) < FLT_MAX_EXP - 2 &&
             std::ldexp(std::max(-min, max), -exponent_) < 0x1p21) {
    const float scale = std::ldexp(1.0F, -exponent_);
    const auto origin = static_cast<float>(first_bin(exponent_) & -16);
    const int rounding = std::fegetround();
    std::fesetround(FE_DOWNWARD);
    CKPT_DISPATCH(count_floats)
    (values.data(), values.size(), scale, origin, ring_.data(), upcoming);
    std::fesetround(rounding);
  } else {
    add(std::vector<double>(values.begin(), values.end()), min, max, upcoming);
  }
}

void Histogram::add(std::span<const double> values, double min, double max,
                    const std::byte* /*upcoming*/) {
  widen(min, max);
  CKPT_DISPATCH(count_doubles)
  (values.data(), values.size(), std::ldexp(1.0, -exponent_), ring_.data());
}

void Histogram::merge(Histogram other) {
  if (other.min_ > other.max_) return;
  widen(other.min_, other.max_);
  other.widen(min_, max_);
  for (std::size_t slot = 0; slot < kBins; ++slot) ring_[slot] += other.ring_[slot];
}

double Histogram::start() const {
  return min_ > max_    ? NAN
         : min_ == max_ ? min_
                        : std::ldexp(static_cast<double>(first_bin(exponent_)), exponent_);
}

std::vector<std::uint64_t> Histogram::counts() const {
  std::vector<std::uint64_t> counts;
  if (min_ > max_) return counts;
  for (std::int64_t bin = first_bin(exponent_); bin <= last_bin(exponent_); ++bin)
    counts.push_back(ring_[slot_of(bin)]);
  return counts;
}

}  // namespace ckpt
#endif
