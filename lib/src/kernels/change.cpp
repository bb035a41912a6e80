#include "kernels/change.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/bytes.h"
#include "kernels/cast.h"
#include "kernels/dispatch.h"
#include "kernels/measure.h"
#include "model/dtype.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/change.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ckpt::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Doubles = hn::ScalableTag<double>;

// How many bytes ahead the data is asked for, since the arithmetic alone would leave memory idle.
constexpr std::size_t kAhead = 2048;

template <class T>
HWY_INLINE hn::Vec<Doubles> doubles_at(const std::byte* data, std::size_t index) {
  const auto* from = reinterpret_cast<const T*>(data + index * sizeof(T));
  if constexpr (std::is_same_v<T, double>) {
    return hn::LoadU(Doubles(), from);
  } else {
    return hn::PromoteTo(Doubles(), hn::LoadU(hn::Rebind<T, Doubles>(), from));
  }
}

HWY_INLINE double total_of(hn::Vec<Doubles> first, hn::Vec<Doubles> second) {
  return hn::GetLane(hn::SumOfLanes(Doubles(), hn::Add(first, second)));
}

// Like the next, it assumes that the values are finite. If not, a sum will not be either.
template <class T>
double squares_of(const std::byte* data, std::size_t count) {
  const std::size_t lanes = hn::Lanes(Doubles());
  auto sum0 = hn::Zero(Doubles()), sum1 = sum0, sum2 = sum0, sum3 = sum0;
  std::size_t at = 0;
  for (; at + 4 * lanes <= count; at += 4 * lanes) {
    const auto x0 = doubles_at<T>(data, at), x1 = doubles_at<T>(data, at + lanes);
    const auto x2 = doubles_at<T>(data, at + 2 * lanes), x3 = doubles_at<T>(data, at + 3 * lanes);
    sum0 = hn::MulAdd(x0, x0, sum0);
    sum1 = hn::MulAdd(x1, x1, sum1);
    sum2 = hn::MulAdd(x2, x2, sum2);
    sum3 = hn::MulAdd(x3, x3, sum3);
  }
  double sum = total_of(hn::Add(sum0, sum1), hn::Add(sum2, sum3));
  for (; at < count; ++at) {
    const double x = load<T>(data + at * sizeof(T));
    sum += x * x;
  }
  return sum;
}

template <class T>
ChangeSums change_of(const std::byte* before, const std::byte* after, std::size_t count) {
  const std::size_t lanes = hn::Lanes(Doubles());
  auto aa0 = hn::Zero(Doubles()), bb0 = aa0, ab0 = aa0, dd0 = aa0, high = aa0;
  auto aa1 = aa0, bb1 = aa0, ab1 = aa0, dd1 = aa0;
  std::size_t at = 0;
  for (; at + 2 * lanes <= count; at += 2 * lanes) {
    __builtin_prefetch(before + at * sizeof(T) + kAhead);
    __builtin_prefetch(after + at * sizeof(T) + kAhead);
    const auto a0 = doubles_at<T>(before, at), a1 = doubles_at<T>(before, at + lanes);
    const auto b0 = doubles_at<T>(after, at), b1 = doubles_at<T>(after, at + lanes);
    const auto d0 = hn::Sub(b0, a0), d1 = hn::Sub(b1, a1);
    aa0 = hn::MulAdd(a0, a0, aa0);
    aa1 = hn::MulAdd(a1, a1, aa1);
    bb0 = hn::MulAdd(b0, b0, bb0);
    bb1 = hn::MulAdd(b1, b1, bb1);
    ab0 = hn::MulAdd(a0, b0, ab0);
    ab1 = hn::MulAdd(a1, b1, ab1);
    dd0 = hn::MulAdd(d0, d0, dd0);
    dd1 = hn::MulAdd(d1, d1, dd1);
    high = hn::Max(high, hn::Max(hn::Abs(d0), hn::Abs(d1)));
  }
  double aa = total_of(aa0, aa1), bb = total_of(bb0, bb1);
  double ab = total_of(ab0, ab1), dd = total_of(dd0, dd1);
  double max_abs = hn::GetLane(hn::MaxOfLanes(Doubles(), high));
  for (; at < count; ++at) {
    const double a = load<T>(before + at * sizeof(T));
    const double b = load<T>(after + at * sizeof(T));
    aa += a * a;
    bb += b * b;
    ab += a * b;
    dd += (b - a) * (b - a);
    max_abs = std::max(max_abs, std::abs(b - a));
  }
  return {.before = aa, .after = bb, .product = ab, .difference = dd, .max_abs = max_abs};
}

template <class T>
std::uint32_t unequal_in(const std::byte* before, const std::byte* after, std::size_t count) {
  std::uint32_t unequal = 0;
  for (std::size_t i = 0; i < count; ++i)
    unequal += load<T>(before + i * sizeof(T)) != load<T>(after + i * sizeof(T)) ? 1U : 0U;
  return unequal;
}

}  // namespace

double plain_squares(bool doubles, const std::byte* data, std::size_t count) {
  return doubles ? squares_of<double>(data, count) : squares_of<float>(data, count);
}

ChangeSums plain_change(bool doubles, const std::byte* before, const std::byte* after,
                        std::size_t count) {
  return doubles ? change_of<double>(before, after, count) : change_of<float>(before, after, count);
}

std::uint32_t unequal_values(bool doubles, const std::byte* before, const std::byte* after,
                             std::size_t count) {
  return doubles ? unequal_in<double>(before, after, count)
                 : unequal_in<float>(before, after, count);
}

std::uint32_t unequal_bits(std::size_t width, const std::byte* before, const std::byte* after,
                           std::size_t count) {
  switch (width) {
    case 1: return unequal_in<std::uint8_t>(before, after, count);
    case 2: return unequal_in<std::uint16_t>(before, after, count);
    case 4: return unequal_in<std::uint32_t>(before, after, count);
    default: return unequal_in<std::uint64_t>(before, after, count);
  }
}

}  // namespace ckpt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt {
namespace {

constexpr std::size_t kBlock = 2048;

bool is_wide_integer(DType dtype) {
  return dtype == DType::int64 || dtype == DType::uint64;
}

bool fits_float(DType dtype) {
  const DType part = component_type(dtype);
  return part == DType::float32 || item_size(part) <= 2;
}

/// A block of elements as floats or as doubles: one each, or two if complex.
class Block {
 public:
  Block(ElementRun run, std::size_t count, bool doubles) : run_(run), data_(run.data) {
    const DType part = component_type(run.dtype);
    const DType wanted = doubles ? DType::float64 : DType::float32;
    numbers_ = part == run.dtype ? count : 2 * count;
    if (part == wanted) return;
    cast_elements(part, run.data, wanted, buffer_, numbers_);
    data_ = buffer_;
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  const std::byte* data() const { return data_; }
  std::size_t numbers() const { return numbers_; }

  // The rest is for a block of doubles.

  double real(std::size_t i) const { return number(complex_ ? 2 * i : i); }
  double imaginary(std::size_t i) const { return complex_ ? number(2 * i + 1) : 0; }
  bool is_finite(std::size_t i) const {
    return std::isfinite(real(i)) && std::isfinite(imaginary(i));
  }
  bool is_nan(std::size_t i) const { return std::isnan(real(i)) || std::isnan(imaginary(i)); }
  /// Doubles cannot tell large integers from their neighbours.
  long double exact_real(std::size_t i) const {
    if (run_.dtype == DType::int64) return load<std::int64_t>(run_.data + 8 * i);
    if (run_.dtype == DType::uint64) return load<std::uint64_t>(run_.data + 8 * i);
    return real(i);
  }

 private:
  double number(std::size_t i) const { return load<double>(data_ + i * sizeof(double)); }

  ElementRun run_;
  bool complex_ = family(run_.dtype) == Family::complex;
  const std::byte* data_;
  std::size_t numbers_;
  alignas(64) std::byte buffer_[2 * kBlock * sizeof(double)];
};

double worse_of(double error, double other) {
  return std::isnan(error) || other <= error ? error : other;
}

// Whether no square that counts has overflowed or underflowed. Only those of float64 can.
template <class IsZero>
bool is_sound(long double squares, bool doubles, IsZero&& is_zero) {
  constexpr double kLeastSum = 1e-250;
  constexpr double kLargestSum = 1e300;
  return squares <= kLargestSum && (!doubles || squares >= kLeastSum || is_zero());
}

bool is_sound(long double squares, bool doubles, ElementRun run, std::size_t count) {
  return is_sound(squares, doubles, [&] {
    return all_zero(run.dtype, {run.data, count * item_size(run.dtype)});
  });
}

// This and the next return false, and add nothing, for a block that needs `add_each`.
bool add_unchanged(ElementRun run, std::size_t count, ChangeSums& sums) {
  const bool doubles = !fits_float(run.dtype);
  const Block block(run, count, doubles);
  const double squares = CKPT_DISPATCH(plain_squares)(doubles, block.data(), block.numbers());
  if (!is_sound(squares, doubles, run, count)) return false;
  sums += {.before = squares, .after = squares, .product = squares};
  return true;
}

bool add_plain(ElementRun before, ElementRun after, std::size_t count, ChangeSums& sums) {
  for (const DType dtype : {before.dtype, after.dtype}) {
    if (is_wide_integer(dtype) || family(dtype) == Family::complex) return false;
  }
  const bool doubles = !fits_float(before.dtype) || !fits_float(after.dtype);
  const Block a(before, count, doubles);
  const Block b(after, count, doubles);
  ChangeSums found = CKPT_DISPATCH(plain_change)(doubles, a.data(), b.data(), count);
  if (!is_sound(found.before, doubles, before, count) ||
      !is_sound(found.after, doubles, after, count) ||
      !is_sound(found.difference, doubles, [&] { return found.max_abs == 0; }))
    return false;
  found.mismatched =
      before.dtype == after.dtype
          ? CKPT_DISPATCH(unequal_bits)(item_size(before.dtype), before.data, after.data, count)
          : CKPT_DISPATCH(unequal_values)(doubles, a.data(), b.data(), count);
  sums += found;
  return true;
}

// It keeps NaN out of the long doubles, where x86 takes hundreds of cycles for one.
void add_each(ElementRun before, ElementRun after, std::size_t count, ChangeSums& sums) {
  const Block a(before, count, true);
  const Block b(after, count, true);
  const std::size_t width = item_size(before.dtype);
  const auto agree = [&](std::size_t i) {
    if (before.dtype == after.dtype)
      return std::memcmp(before.data + i * width, after.data + i * width, width) == 0;
    if (a.is_nan(i) || b.is_nan(i)) return a.is_nan(i) && b.is_nan(i);
    return a.exact_real(i) == b.exact_real(i) && a.imaginary(i) == b.imaginary(i);
  };
  const auto add_square = [](const Block& block, std::size_t i, long double& squares,
                             std::uint64_t& non_finite) {
    if (!block.is_finite(i)) return void(++non_finite);
    const long double real = block.real(i), imaginary = block.imaginary(i);
    squares += real * real + imaginary * imaginary;
  };
  ChangeSums found;
  long double largest_square = 0;
  for (std::size_t i = 0; i < count; ++i) {
    add_square(a, i, found.before, found.non_finite_before);
    add_square(b, i, found.after, found.non_finite_after);
    const bool mismatch = !agree(i);
    found.mismatched += mismatch ? 1 : 0;
    if (a.is_finite(i) && b.is_finite(i)) {
      const long double a_real = a.exact_real(i), a_imaginary = a.imaginary(i);
      const long double b_real = b.exact_real(i), b_imaginary = b.imaginary(i);
      const long double square = (b_real - a_real) * (b_real - a_real) +
                                 (b_imaginary - a_imaginary) * (b_imaginary - a_imaginary);
      found.product += a_real * b_real + a_imaginary * b_imaginary;
      found.difference += square;
      largest_square = std::max(largest_square, square);
    } else if (mismatch) {
      const double error = a.is_nan(i) || b.is_nan(i) ? std::nan("") : HUGE_VAL;
      found.max_abs = worse_of(found.max_abs, error);
      found.unbounded += a.is_finite(i) ? error : std::nan("");
    }
  }
  found.max_abs = worse_of(found.max_abs, static_cast<double>(std::sqrt(largest_square)));
  sums += found;
}

}  // namespace

ChangeSums& ChangeSums::operator+=(const ChangeSums& other) {
  before += other.before;
  after += other.after;
  product += other.product;
  difference += other.difference;
  unbounded += other.unbounded;
  max_abs = worse_of(max_abs, other.max_abs);
  mismatched += other.mismatched;
  non_finite_before += other.non_finite_before;
  non_finite_after += other.non_finite_after;
  bytes_differ |= other.bytes_differ;
  return *this;
}

double ChangeSums::distance() const {
  return unbounded != 0 ? unbounded : static_cast<double>(std::sqrt(difference));
}

double ChangeSums::relative() const {
  if (unbounded != 0 || difference == 0) return unbounded;
  return before == 0 ? HUGE_VAL : static_cast<double>(std::sqrt(difference / before));
}

double ChangeSums::cosine() const {
  if (unbounded != 0 || before == 0 || after == 0) return std::nan("");
  return std::clamp(static_cast<double>(product / std::sqrt(before * after)), -1.0, 1.0);
}

void add_change(ElementRun before, ElementRun after, std::size_t count, ChangeSums& sums) {
  const std::size_t before_width = item_size(before.dtype);
  const std::size_t after_width = item_size(after.dtype);
  for (std::size_t first = 0; first < count; first += kBlock) {
    const std::size_t size = std::min(kBlock, count - first);
    const ElementRun a{before.dtype, before.data + first * before_width};
    const ElementRun b{after.dtype, after.data + first * after_width};
    const bool unchanged =
        a.dtype == b.dtype &&
        (a.data == b.data || std::memcmp(a.data, b.data, size * after_width) == 0);
    if (!(unchanged ? add_unchanged(a, size, sums) : add_plain(a, b, size, sums)))
      add_each(a, b, size, sums);
  }
}

std::uint64_t count_mismatches(std::size_t width, const std::byte* before, const std::byte* after,
                               std::size_t count) {
  std::uint64_t mismatched = 0;
  for (std::size_t at = 0; at < count * width; at += kBlock * width) {
    const std::size_t size = std::min(kBlock * width, count * width - at);
    if (std::memcmp(before + at, after + at, size) != 0)
      mismatched += CKPT_DISPATCH(unequal_bits)(width, before + at, after + at, size / width);
  }
  return mismatched;
}

}  // namespace ckpt
#endif
