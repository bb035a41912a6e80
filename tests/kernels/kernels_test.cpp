#include <algorithm>
#include <cfenv>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "kernels/accumulate.h"
#include "kernels/cast.h"
#include "kernels/difference.h"
#include "kernels/instruction_set.h"
#include "kernels/latin1.h"
#include "kernels/measure.h"
#include "kernels/random.h"
#include "kernels/scale.h"
#include "kernels/stream_copy.h"
#include "kernels/strided_copy.h"
#include "model/dtype.h"
#include "sources/low_rank/matrix_product.h"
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

std::optional<std::string> decoded(const std::string& text) {
  const std::string after_zero = '\0' + text;
  std::string bytes(text.size() + kLatin1Slack, '\0');
  const auto size = latin1_decode(bytes_of(after_zero).subspan(1), writable_bytes(bytes).data());
  return size ? std::optional(bytes.substr(0, *size)) : std::nullopt;
}

class Cap {
 public:
  explicit Cap(InstructionSet set) : before_(instruction_set_cap.exchange(set)) {}
  Cap(const Cap&) = delete;
  Cap& operator=(const Cap&) = delete;
  ~Cap() { instruction_set_cap = before_; }

 private:
  InstructionSet before_;
};

// Each that this processor has, from the baseline up.
void on_each_instruction_set(const std::function<void()>& test) {
  constexpr std::string_view kNames[] = {"the baseline", "SSE4", "AVX2", "AVX-512"};
  for (std::size_t set = 0; set <= static_cast<std::size_t>(host_instruction_set()); ++set) {
    INFO("with " << kNames[set]);
    const Cap cap(static_cast<InstructionSet>(set));
    test();
  }
}

}  // namespace

TEST_CASE("The cap picks each build in turn and passes over one that was not compiled") {
  const char* const not_compiled = nullptr;
  std::string picked;
  on_each_instruction_set([&] {
    picked += best_build("5", "2", "4", "b");
    picked += best_build("5", not_compiled, "4", "b");
  });
  const auto sets = static_cast<std::size_t>(host_instruction_set()) + 1;
  CHECK(picked == std::string("bb442455").substr(0, 2 * sets));
}

TEST_CASE("Random data is the same with every instruction set") {
  for (const DType dtype : {DType::boolean, DType::int16, DType::int32, DType::uint64,
                            DType::bfloat16, DType::float16, DType::float32, DType::float64}) {
    INFO(to_string(dtype));
    const auto generate = [&] {
      std::string data(1500 * item_size(dtype), '\0');
      fill_random(dtype, 7, 3, 1500, writable_bytes(data).data());
      return data;
    };
    const std::string wanted = generate();
    on_each_instruction_set([&] { CHECK((generate() == wanted)); });
  }
}

TEST_CASE("Narrow floats round to nearest even") {
  on_each_instruction_set([] {
    check_rounding<std::uint16_t>(DType::float16, 0x7BFF, 65504);
    check_rounding<std::uint16_t>(DType::bfloat16, 0x7F7F, 0x1.FEp127F);
    check_rounding<std::uint8_t>(DType::float8_e4m3fn, 0x7E, 448);
    check_rounding<std::uint8_t>(DType::float8_e5m2, 0x7B, 57344);
    check_rounding<std::uint8_t>(DType::float8_e4m3fnuz, 0x7F, 240);
    check_rounding<std::uint8_t>(DType::float8_e5m2fnuz, 0x7F, 57344);
    CHECK(cast<float, std::uint16_t>(DType::bfloat16, {16256}, DType::float32)[0] == 1);
    CHECK(cast<float, std::uint16_t>(DType::float16, {1}, DType::float32)[0] == 0x1p-24F);
  });
}

TEST_CASE("A cast reports exactly the values that do not fit") {
  on_each_instruction_set([] {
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
  });
}

TEST_CASE("A streaming copy takes any alignment and size") {
  on_each_instruction_set([] {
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
  });
}

TEST_CASE("Protocol 2 text has a code point for each byte and nothing else decodes") {
  on_each_instruction_set([] {
    check_property(200, [] {
      std::string bytes;
      std::string wanted;
      for (std::int64_t left = pick(0, 300), highest = pick(0, 1) == 0 ? 140 : 255; left > 0;
           --left) {
        const std::int64_t byte = pick(0, highest);
        bytes += static_cast<char>(byte);
        if (byte >= 0x80) wanted += static_cast<char>(0xC0 | byte >> 6);
        wanted += static_cast<char>(byte >= 0x80 ? byte & 0xBF : byte);
      }
      std::string text(2 * bytes.size() + kLatin1Slack, '\0');
      text.resize(latin1_encode(bytes_of(bytes), writable_bytes(text).data()));
      require(text == wanted, "the text is wrong");
      require(latin1_encoded_size(bytes_of(bytes)) == text.size(), "the text's size is wrong");
      require(latin1_decoded_size(bytes_of(text)) == bytes.size(), "the data's size is wrong");
      require(decoded(text) == bytes, "it does not decode to the data");
      text.insert(static_cast<std::size_t>(pick(0, std::ssize(text))), "\xC4\x80");
      require(!decoded(text), "code point 256 is accepted");
    });
  });
}

TEST_CASE("A strided copy transposes items of any size in whole and partial tiles") {
  on_each_instruction_set([] {
    constexpr std::size_t kRows = 67;
    constexpr std::size_t kColumns = 131;
    for (const std::size_t size : {1U, 2U, 4U, 8U, 16U}) {
      INFO("items of " << size << " bytes");
      std::string from(kRows * kColumns * size, '\0');
      for (std::size_t i = 0; i < from.size(); ++i) from[i] = static_cast<char>(i % 251);
      std::string wanted;
      for (std::size_t column = 0; column < kColumns; ++column) {
        for (std::size_t row = 0; row < kRows; ++row)
          wanted.append(from, (row * kColumns + column) * size, size);
      }
      std::string to(from.size(), '\0');
      const Axis axes[] = {{kColumns, 1, kRows}, {kRows, kColumns, 1}};
      copy_strided(bytes_of(from).data(), writable_bytes(to).data(), axes, size);
      CHECK((to == wanted));
    }
  });
}

TEST_CASE("Under a tolerance NaN equals only NaN and an infinity only itself") {
  on_each_instruction_set([] {
    const auto mismatched = [](float expected, float actual, double absolute, double relative) {
      return compare_within({DType::float32, raw(std::vector{expected}).data()},
                            {DType::float32, raw(std::vector{actual}).data()}, 1, absolute,
                            relative)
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
  });
}

TEST_CASE("A difference has a count and a first and a worst place") {
  on_each_instruction_set([] {
    const std::vector<std::int64_t> expected(2000, std::int64_t{1} << 60);
    std::vector<std::int64_t> actual = expected;
    actual[700] += 1;
    actual[1900] -= 3;
    const Difference found = compare_bits({DType::int64, raw(expected).data()},
                                          {DType::int64, raw(actual).data()}, 2000);
    CHECK(found.mismatched == 2);
    CHECK(found.first == 700);
    CHECK(found.worst == 1900);
    CHECK(found.max_abs == 3);
  });
}

TEST_CASE("Statistics leave out NaN and infinity and survive a large mean") {
  on_each_instruction_set([] {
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
  });
}

TEST_CASE("Floats far from zero keep their small deviation") {
  on_each_instruction_set([] {
    std::vector<float> values(20'000, 16'000'000);
    for (std::size_t i = 0; i < values.size(); i += 2) values[i] += 1;
    const Moments moments = measure(DType::float32, raw(values));
    CHECK(moments.mean == 16'000'000.5);
    CHECK(std::abs(moments.squared_deviations - 5000) < 1e-6);
  });
}

TEST_CASE("A histogram puts values beside an edge on their own side and restores the rounding") {
  on_each_instruction_set([] {
    std::vector<float> values;
    for (int i = 0; i < 1000; ++i)
      values.insert(values.end(), {-8, -1e-30F, -0.0F, 0.99999994F, 1, 7.5F, 7});
    Histogram histogram;
    measure(DType::float32, raw(values), &histogram);
    CHECK(histogram.counts() == std::vector<std::uint64_t>{1000, 0, 0, 0, 0, 0, 0, 1000, 2000, 1000,
                                                           0, 0, 0, 0, 0, 2000});
    CHECK(std::fegetround() == FE_TONEAREST);
  });
}

TEST_CASE("A histogram is exact however its range grows") {
  on_each_instruction_set([] {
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
  });
}

TEST_CASE("The quick test of a tolerance lets nothing through that the exact one would not") {
  on_each_instruction_set([] {
    check_property(500, [] {
      const float expected =
          std::ldexp(static_cast<float>(pick(-999, 999)), static_cast<int>(pick(-149, 100)));
      const double relative = std::ldexp(static_cast<double>(pick(1, 999)), -20);
      auto actual = static_cast<float>(expected * (1 + relative));
      for (std::int64_t steps = pick(0, 2); steps > 0; --steps)
        actual = std::nextafter(actual, expected);
      const std::vector<float> wanted(64, expected);
      const std::vector<float> found(64, actual);
      const Difference difference =
          compare_within({DType::float32, raw(wanted).data()}, {DType::float32, raw(found).data()},
                         64, 0, relative);
      const bool close = std::abs(double{actual} - expected) <= relative * std::abs(expected);
      require(difference.mismatched == (close ? 0 : 64), "the verdict is wrong");
    });
  });
}

TEST_CASE("A weighted sum rounds each product before it adds it") {
  // A fused multiply-add would leave the 2^-60 of the product.
  const std::vector<double> elements(37, 1 + 0x1p-30);
  on_each_instruction_set([&] {
    std::vector<double> sums(elements.size(), -1 - 0x1p-29);
    add_weighted(DType::float64, std::as_bytes(std::span(elements)).data(), elements[0], false,
                 sums);
    CHECK(sums == std::vector<double>(elements.size(), 0));
  });
}

TEST_CASE("Adding and scaling floats notice only a value that stops being finite") {
  on_each_instruction_set([] {
    for (const float last : {1.0F, 3e38F, HUGE_VALF}) {
      std::vector<float> sums(37, 2);
      sums.back() = last;
      const std::vector<float> terms = sums;
      std::vector<float> products = sums;
      const double two = 2;
      CHECK(add_floats(std::as_writable_bytes(std::span(sums)).data(), terms) == (last != 3e38F));
      CHECK(apply_scales(std::as_writable_bytes(std::span(products)).data(), products.size(),
                         {&two, nullptr, products.size(), 0}) == (last != 3e38F));
      CHECK(sums[0] == 4);
      CHECK(sums == products);
    }
  });
}

TEST_CASE("Each build of the matrix product gives the sums of the products") {
  constexpr std::size_t kRows = 9;
  constexpr std::size_t kDepth = 16;
  constexpr std::size_t kColumns = 53;
  std::vector<float> left(kRows * kDepth);
  std::vector<float> right(kDepth * kColumns);
  for (std::size_t i = 0; i < left.size(); ++i) left[i] = static_cast<float>(i % 7) - 3;
  for (std::size_t i = 0; i < right.size(); ++i) right[i] = static_cast<float>(i % 11);
  std::vector<float> expected(kRows * kColumns, 1);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    for (std::size_t k = 0; k < kDepth; ++k)
      expected[i] += left[i / kColumns * kDepth + k] * right[k * kColumns + i % kColumns];
  }
  on_each_instruction_set([&] {
    std::vector<float> sums(expected.size(), 1);
    add_product({kRows, kDepth, kColumns}, left.data(), right.data(), sums.data());
    CHECK(sums == expected);
  });
}

}  // namespace ckpt::test
