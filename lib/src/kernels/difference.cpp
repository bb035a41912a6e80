#include "kernels/difference.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "base/bytes.h"
#include "kernels/cast.h"
#include "kernels/dispatch.h"
#include "model/dtype.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/difference.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ckpt::HWY_NAMESPACE {

// True only if all are finite and close, which is the usual case; the rest get a closer look.
bool plainly_close(const double* HWY_RESTRICT expected, const double* HWY_RESTRICT actual,
                   std::size_t count, double absolute, double relative) {
  std::uint64_t doubtful = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const double bound = absolute + relative * std::abs(expected[i]);
    const double finite_bound = bound < DBL_MAX ? bound : DBL_MAX;
    doubtful |= std::abs(actual[i] - expected[i]) <= finite_bound ? 0 : 1;
  }
  return doubtful == 0;
}

// Likewise without widening. The caller has shrunk the bounds by more than rounding can add.
bool plainly_close_floats(const std::byte* HWY_RESTRICT expected,
                          const std::byte* HWY_RESTRICT actual, std::size_t count, float absolute,
                          float relative) {
  std::uint32_t doubtful = 0;
  for (std::size_t at = 0; at < count * sizeof(float); at += sizeof(float)) {
    const auto wanted = load<float>(expected + at);
    const float error = std::abs(load<float>(actual + at) - wanted);
    doubtful |= static_cast<std::uint32_t>(error != 0) &
                static_cast<std::uint32_t>(!(error < absolute + relative * std::abs(wanted)));
  }
  return doubtful == 0;
}

}  // namespace ckpt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt {

namespace {

constexpr std::size_t kBatch = 512;

/// A batch of elements as doubles: one each, or two if complex.
class Widened {
 public:
  Widened(ElementRun run, std::size_t first, std::size_t count)
      : complex_(family(run.dtype) == Family::complex) {
    widen_to_double(component_type(run.dtype), run.data + first * item_size(run.dtype), values_,
                    complex_ ? 2 * count : count);
  }

  const double* data() const { return values_; }
  double real(std::size_t i) const { return values_[complex_ ? 2 * i : i]; }
  double imaginary(std::size_t i) const { return complex_ ? values_[2 * i + 1] : 0; }
  bool is_nan(std::size_t i) const { return std::isnan(real(i)) || std::isnan(imaginary(i)); }
  double magnitude(std::size_t i) const { return length(real(i), imaginary(i)); }

  double distance(const Widened& other, std::size_t i) const {
    if (is_nan(i) || other.is_nan(i)) return NAN;
    const auto gap = [](double a, double b) { return a == b ? 0 : a - b; };
    return length(gap(real(i), other.real(i)), gap(imaginary(i), other.imaginary(i)));
  }

 private:
  double length(double x, double y) const { return complex_ ? std::hypot(x, y) : std::abs(x); }

  bool complex_;
  alignas(64) double values_[2 * kBatch];
};

// Doubles cannot tell large neighbours apart.
double wide_integer_distance(DType dtype, const std::byte* a, const std::byte* b) {
  const std::uint64_t bias = dtype == DType::int64 ? std::uint64_t{1} << 63 : 0;
  const std::uint64_t first = load<std::uint64_t>(a) + bias;
  const std::uint64_t second = load<std::uint64_t>(b) + bias;
  return static_cast<double>(std::max(first, second) - std::min(first, second));
}

float shrunk(double bound) {
  return bound < FLT_MIN
             ? 0
             : static_cast<float>(std::min<double>(bound, FLT_MAX) * (1 - 8 * double{FLT_EPSILON}));
}

DType as_numbers(DType dtype) {
  if (is_numeric(dtype)) return dtype;
  if (dtype == DType::qint8) return DType::int8;
  if (dtype == DType::qint32) return DType::int32;
  return item_size(dtype) == 2 ? DType::uint16 : DType::uint8;
}

}  // namespace

void Difference::merge(const Difference& later, std::uint64_t position) {
  if (later.mismatched == 0) return;
  if (mismatched == 0) first = position + later.first;
  if (mismatched == 0 || (!std::isnan(max_abs) && !(later.max_abs <= max_abs))) {
    max_abs = later.max_abs;
    worst = position + later.worst;
  }
  mismatched += later.mismatched;
}

Difference compare_bits(ElementRun expected, ElementRun actual, std::size_t count) {
  const DType dtype = expected.dtype = actual.dtype = as_numbers(expected.dtype);
  const std::size_t size = item_size(dtype);
  Difference difference;
  if (std::memcmp(expected.data, actual.data, count * size) == 0) return difference;
  for (std::size_t first = 0; first < count; first += kBatch) {
    const std::size_t batch = std::min(kBatch, count - first);
    const std::byte* a = expected.data + first * size;
    const std::byte* b = actual.data + first * size;
    if (std::memcmp(a, b, batch * size) == 0) continue;
    const Widened wanted(expected, first, batch);
    const Widened found(actual, first, batch);
    for (std::size_t i = 0; i < batch; ++i, a += size, b += size) {
      if (*a == *b && std::memcmp(a, b, size) == 0) continue;
      const double error = dtype == DType::int64 || dtype == DType::uint64
                               ? wide_integer_distance(dtype, a, b)
                               : wanted.distance(found, i);
      difference.merge({1, 0, 0, error}, first + i);
    }
  }
  return difference;
}

Difference compare_within(ElementRun expected, ElementRun actual, std::size_t count,
                          double absolute, double relative) {
  Difference difference;
  if (expected.dtype == actual.dtype &&
      std::memcmp(expected.data, actual.data, count * item_size(expected.dtype)) == 0) {
    return difference;
  }
  if (expected.dtype == DType::float32 && actual.dtype == DType::float32 &&
      CKPT_DISPATCH(plainly_close_floats)(expected.data, actual.data, count, shrunk(absolute),
                                          shrunk(relative))) {
    return difference;
  }
  const bool real = family(expected.dtype) != Family::complex;
  for (std::size_t first = 0; first < count; first += kBatch) {
    const std::size_t batch = std::min(kBatch, count - first);
    const Widened wanted(expected, first, batch);
    const Widened found(actual, first, batch);
    if (real &&
        CKPT_DISPATCH(plainly_close)(wanted.data(), found.data(), batch, absolute, relative)) {
      continue;
    }
    for (std::size_t i = 0; i < batch; ++i) {
      const double error = wanted.distance(found, i);
      const bool close = std::isfinite(error) && std::isfinite(wanted.magnitude(i)) &&
                         error <= absolute + relative * wanted.magnitude(i);
      if (close || error == 0 || (wanted.is_nan(i) && found.is_nan(i))) continue;
      difference.merge({1, 0, 0, error}, first + i);
    }
  }
  return difference;
}

}  // namespace ckpt
#endif
