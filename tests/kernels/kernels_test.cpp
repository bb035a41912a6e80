#include <algorithm>
#include <cfenv>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "kernels/cast.h"
#include "kernels/difference.h"
#include "kernels/measure.h"
#include "kernels/stream_copy.h"
#include "support/helpers.h"
#include "support/property.h"

namespace ckpt::test {
namespace {

template <class T>
std::span<const std::byte> raw(const std::vector<T>& values) {
  return std::as_bytes(std::span(values));
}

template <class To, class From>
std::vector<To> cast(DType from, const std::vector<From>& values, DType to, bool* fits = nullptr) {
  std::vector<To> out(values.size());
  const bool all_fit = cast_elements(from, raw(values).data(), to,
                                     std::as_writable_bytes(std::span(out)).data(), out.size());
  if (fits != nullptr) *fits = all_fit;
  return out;
}

template <class From>
bool fits(DType from, From value, DType to) {
  bool result = false;
  cast<std::uint64_t, From>(from, {value}, to, &result);
  return result;
}

// Halfway between each two neighbours goes to the even one, and a hair either side to the nearer.
template <class Code>
void check_rounding(DType dtype, unsigned largest_code, float largest) {
  INFO(to_string(dtype));
  std::vector<Code> codes(largest_code + 1);
  std::iota(codes.begin(), codes.end(), Code{0});
  const auto values = cast<float>(dtype, codes, DType::float32);
  CHECK(values.back() == largest);
  std::vector<float> probes;
  std::vector<Code> wanted;
  for (unsigned i = 0; i < largest_code; ++i) {
    const float middle = values[i] + (values[i + 1] - values[i]) / 2;
    probes.insert(probes.end(), {values[i], std::nextafter(middle, 0.0F), middle,
                                 std::nextafter(middle, INFINITY)});
    wanted.insert(wanted.end(), {codes[i], codes[i], codes[i + i % 2], codes[i + 1]});
  }
  CHECK((cast<Code>(DType::float32, probes, dtype) == wanted));
}

}  // namespace

TEST_CASE("Narrow floats round to nearest even") {
  check_rounding<std::uint16_t>(DType::float16, 0x7BFF, 65504);
  check_rounding<std::uint16_t>(DType::bfloat16, 0x7F7F, 0x1.FEp127F);
  check_rounding<std::uint8_t>(DType::float8_e4m3fn, 0x7E, 448);
  check_rounding<std::uint8_t>(DType::float8_e5m2, 0x7B, 57344);
  check_rounding<std::uint8_t>(DType::float8_e4m3fnuz, 0x7F, 240);
  check_rounding<std::uint8_t>(DType::float8_e5m2fnuz, 0x7F, 57344);
  CHECK(cast<float, std::uint16_t>(DType::bfloat16, {16256}, DType::float32)[0] == 1);
  CHECK(cast<float, std::uint16_t>(DType::float16, {1}, DType::float32)[0] == 0x1p-24F);
}

TEST_CASE("A cast reports exactly the values that do not fit") {
  CHECK(fits(DType::float32, 65519.99F, DType::float16));
  CHECK_FALSE(fits(DType::float32, -65520.0F, DType::float16));
  CHECK(fits(DType::float32, 464.0F, DType::float8_e4m3fn));
  CHECK_FALSE(fits(DType::float32, 464.1F, DType::float8_e4m3fn));
  CHECK_FALSE(fits(DType::float32, 248.0F, DType::float8_e4m3fnuz));
  CHECK_FALSE(fits(DType::float32, 3.4e38F, DType::bfloat16));
  CHECK_FALSE(fits(DType::float64, 1e39, DType::float32));
  CHECK_FALSE(fits(DType::float64, 1e39, DType::float16));
  CHECK(fits(DType::float32, INFINITY, DType::float16));
  CHECK_FALSE(fits(DType::float32, INFINITY, DType::float8_e4m3fn));
  CHECK(fits(DType::float32, NAN, DType::float8_e4m3fn));
  CHECK_FALSE(fits(DType::float32, NAN, DType::int32));
  CHECK_FALSE(fits(DType::float32, 0x1p31F, DType::int32));
  CHECK(fits(DType::float32, -0x1p31F, DType::int32));
  CHECK_FALSE(fits(DType::int64, std::int64_t{-1}, DType::uint64));
  CHECK_FALSE(fits(DType::int64, std::int64_t{128}, DType::int8));
}

TEST_CASE("A streaming copy takes any alignment and size") {
  std::vector<std::uint8_t> from(300);
  std::iota(from.begin(), from.end(), 1);
  for (const std::size_t start : {0U, 1U, 63U}) {
    for (const std::size_t size : {0U, 5U, 64U, 200U}) {
      std::vector<std::uint8_t> to(300);
      std::vector<std::uint8_t> wanted(300);
      std::copy_n(&from[3], size, &wanted[start]);
      stream_copy(&raw(from)[3], std::as_writable_bytes(std::span(to)).subspan(start, size));
      CHECK(to == wanted);
    }
  }
}

TEST_CASE("Under a tolerance NaN equals only NaN and an infinity only itself") {
  const auto mismatched = [](float expected, float actual, double absolute, double relative) {
    return compare_within({DType::float32, raw(std::vector{expected}).data()},
                          {DType::float32, raw(std::vector{actual}).data()}, 1, absolute, relative)
        .mismatched;
  };
  CHECK(mismatched(NAN, -NAN, 0, 0) == 0);
  CHECK(mismatched(0.0F, -0.0F, 0, 0) == 0);
  CHECK(mismatched(NAN, 1, 1e30, 1e30) == 1);
  CHECK(mismatched(1, NAN, 1e30, 1e30) == 1);
  CHECK(mismatched(INFINITY, 1, 0, 1) == 1);
  CHECK(mismatched(INFINITY, -INFINITY, 1, 1) == 1);
  CHECK(mismatched(100, 110, 0, 0.1) == 0);
  CHECK(mismatched(100, 111, 0, 0.1) == 1);
}

TEST_CASE("A difference has a count and a first and a worst place") {
  const std::vector<std::int64_t> expected(2000, std::int64_t{1} << 60);
  std::vector<std::int64_t> actual = expected;
  actual[700] += 1;
  actual[1900] -= 3;
  const Difference found =
      compare_bits({DType::int64, raw(expected).data()}, {DType::int64, raw(actual).data()}, 2000);
  CHECK(found.mismatched == 2);
  CHECK(found.first == 700);
  CHECK(found.worst == 1900);
  CHECK(found.max_abs == 3);
}

TEST_CASE("Statistics leave out NaN and infinity and survive a large mean") {
  std::vector<double> values;
  values.reserve(3203);
  for (int i = 0; i < 3200; ++i) values.push_back(1e9 + i % 16);
  values.insert(values.begin() + 1500, {std::nan(""), -HUGE_VAL, std::nan("")});
  Histogram histogram;
  const Moments moments = measure(DType::float64, raw(values), &histogram);
  CHECK(moments.count == 3200);
  CHECK(moments.nans == 2);
  CHECK(moments.infinities == 1);
  CHECK(moments.min == 1e9);
  CHECK(std::abs(moments.mean - 1000000007.5) < 1e-6);
  CHECK(std::abs(moments.squared_deviations / 3200 - 21.25) < 1e-6);
  CHECK(histogram.counts() == std::vector<std::uint64_t>(16, 200));
  CHECK(histogram.start() == 1e9);
  CHECK(std::abs(measure(DType::float64, raw(std::vector{1e308, -1e308, 1e308})).mean / 1e308 -
                 1.0 / 3) < 1e-9);
  CHECK_FALSE(all_finite(DType::float64, raw(values)));
  CHECK(all_zero(DType::float32, raw(std::vector{0.0F, -0.0F})));
}

TEST_CASE("Floats far from zero keep their small deviation") {
  std::vector<float> values(20'000, 16'000'000);
  for (std::size_t i = 0; i < values.size(); i += 2) values[i] += 1;
  const Moments moments = measure(DType::float32, raw(values));
  CHECK(moments.mean == 16'000'000.5);
  CHECK(std::abs(moments.squared_deviations - 5000) < 1e-6);
}

TEST_CASE("A histogram puts values beside an edge on their own side and restores the rounding") {
  std::vector<float> values;
  for (int i = 0; i < 1000; ++i)
    values.insert(values.end(), {-8, -1e-30F, -0.0F, 0.99999994F, 1, 7.5F, 7});
  Histogram histogram;
  measure(DType::float32, raw(values), &histogram);
  CHECK(histogram.counts() ==
        std::vector<std::uint64_t>{1000, 0, 0, 0, 0, 0, 0, 1000, 2000, 1000, 0, 0, 0, 0, 0, 2000});
  CHECK(std::fegetround() == FE_TONEAREST);
}

TEST_CASE("A histogram is exact however its range grows") {
  check_property(300, [] {
    Histogram histogram;
    std::vector<float> all;
    for (std::int64_t part = pick(1, 4); part > 0; --part) {
      const auto scale = static_cast<int>(pick(0, 3) == 3 ? pick(-149, 110) : pick(-3, 3));
      const std::int64_t centre = pick(-3000, 3000);
      std::vector<float> values;
      for (std::int64_t i = 0, count = pick(1, 5000), step = pick(0, 900); i < count; ++i)
        values.push_back(std::ldexp(static_cast<float>(centre + i * step % 1009), scale));
      Histogram own;
      measure(DType::float32, raw(values), &own);
      histogram.merge(own);
      all.insert(all.end(), values.begin(), values.end());
    }
    const std::vector<std::uint64_t> counts = histogram.counts();
    require(std::accumulate(counts.begin(), counts.end(), std::size_t{0}) == all.size(),
            "a value is lost");
    std::vector<std::uint64_t> expected(counts.size());
    const double first = std::floor(histogram.start() / histogram.bin_width());
    for (const double value : all) {
      const double scaled = value / histogram.bin_width();
      if (scaled < 0 && scaled > -FLT_MIN) return;  // It may count as zero.
      ++expected.at(static_cast<std::size_t>(std::floor(scaled) - first));
    }
    require(counts == expected, "the counts differ");
    require(counts.size() <= 16 && (counts.size() > 8 || counts.size() == 1),
            "the bins are of the wrong width");
  });
}

TEST_CASE("The quick test of a tolerance lets nothing through that the exact one would not") {
  check_property(500, [] {
    const float expected =
        std::ldexp(static_cast<float>(pick(-999, 999)), static_cast<int>(pick(-149, 100)));
    const double relative = std::ldexp(static_cast<double>(pick(1, 999)), -20);
    auto actual = static_cast<float>(expected * (1 + relative));
    for (std::int64_t steps = pick(0, 2); steps > 0; --steps)
      actual = std::nextafter(actual, expected);
    const std::vector<float> wanted(64, expected);
    const std::vector<float> found(64, actual);
    const Difference difference = compare_within(
        {DType::float32, raw(wanted).data()}, {DType::float32, raw(found).data()}, 64, 0, relative);
    const bool close = std::abs(double{actual} - expected) <= relative * std::abs(expected);
    require(difference.mismatched == (close ? 0 : 64), "the verdict is wrong");
  });
}

}  // namespace ckpt::test
