#include "ops/element_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "kernels/cast.h"
#include "model/bytes.h"
#include "model/dtype.h"
#include "model/error.h"
#include "model/text.h"

namespace ckpt {
namespace {

constexpr int kPrecision = 8;

double real_at(DType dtype, std::string_view data, std::size_t index) {
  double number = 0;
  widen_to_double(dtype, bytes_of(data).data() + index * item_size(dtype), &number, 1);
  return number;
}

std::string integer_text(DType dtype, std::string_view element) {
  if (dtype == DType::uint64) return std::to_string(load<std::uint64_t>(element.data()));
  std::int64_t number = 0;
  cast_elements(dtype, bytes_of(element).data(), DType::int64,
                reinterpret_cast<std::byte*>(&number), 1);
  return std::to_string(number);
}

// Rounding the largest numbers up can leave the range of doubles.
double parse_real(const std::string& text) {
  double number = HUGE_VAL;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// The decimal number with the fewest digits that `dtype` rounds to a given value.
struct Shortest {
  Shortest(DType dtype, double exact) : value(exact) {
    for (; std::isfinite(exact); ++fraction_digits) {
      const std::string text = fmt::format("{:.{}e}", exact, fraction_digits);
      value = parse_real(text);
      exponent = static_cast<int>(std::strtol(text.c_str() + text.find('e') + 1, nullptr, 10));
      std::string rounded(8, '\0');
      const bool fits = cast_elements(DType::float64, reinterpret_cast<const std::byte*>(&value),
                                      dtype, writable_bytes(rounded).data(), 1);
      if ((fits && real_at(dtype, rounded, 0) == exact) || fraction_digits == 16) return;
    }
  }

  double value;
  int fraction_digits = 0;  // Of its scientific form.
  int exponent = 0;
};

std::string special_text(double number) {
  return std::isnan(number) ? "nan" : number < 0 ? "-inf" : "inf";
}

// From this size on, a type's own digits end before the decimal point.
double scientific_from(DType dtype) {
  return dtype == DType::float64 ? 1e8 : dtype == DType::float32 ? 1e6 : 1e3;
}

bool needs_exponents(DType dtype, const std::vector<double>& numbers) {
  double smallest = HUGE_VAL;
  double largest = 0;
  for (const double number : numbers) {
    if (!std::isfinite(number) || number == 0) continue;
    smallest = std::min(smallest, std::abs(number));
    largest = std::max(largest, std::abs(number));
  }
  return largest > 0 &&
         (largest >= scientific_from(dtype) || smallest < 1e-4 || largest / smallest > 1e3);
}

std::string without_trailing_zeros(std::string text) {
  text.erase(text.find_last_not_of('0') + 1);
  return text;
}

std::string positional(double exact, const Shortest& shortest) {
  const int digits = std::max(shortest.fraction_digits - shortest.exponent, 0);
  return without_trailing_zeros(fmt::format(
      "{:#.{}f}", digits > kPrecision ? exact : shortest.value, std::min(digits, kPrecision)));
}

std::vector<std::string> scientific_texts(DType dtype, const std::vector<double>& numbers) {
  std::size_t digits = 0;
  std::size_t exponent_digits = 2;
  for (const double number : numbers) {
    if (!std::isfinite(number)) continue;
    const Shortest shortest(dtype, number);
    const std::string text =
        fmt::format("{:#.{}e}", std::abs(number), std::min(shortest.fraction_digits, kPrecision));
    digits = std::max(digits, without_trailing_zeros(text.substr(0, text.find('e'))).size() - 2);
    if (std::abs(shortest.exponent) >= 100) exponent_digits = 3;
  }
  std::vector<std::string> texts;
  for (const double number : numbers) {
    std::string& text = texts.emplace_back(fmt::format("{:#.{}e}", number, digits));
    const std::size_t start = text.find('e') + 2;
    if (std::isfinite(number))
      text.insert(start, exponent_digits - std::min(exponent_digits, text.size() - start), '0');
  }
  return texts;
}

// Lined up on the decimal point. Imaginary parts always have a sign, and end in "j".
std::vector<std::string> real_texts(DType dtype, const std::vector<double>& numbers,
                                    bool imaginary) {
  std::vector<std::string> texts;
  if (needs_exponents(dtype, numbers)) texts = scientific_texts(dtype, numbers);
  for (std::size_t i = texts.size(); i < numbers.size(); ++i) {
    texts.push_back(std::isfinite(numbers[i]) ? positional(numbers[i], Shortest(dtype, numbers[i]))
                                              : "");
  }
  std::size_t left = 0;
  std::size_t right = 1;
  std::size_t widest_special = 0;
  for (std::size_t i = 0; i < texts.size(); ++i) {
    std::string& text = texts[i];
    if (!std::isfinite(numbers[i])) text = special_text(numbers[i]);
    if (imaginary && !text.starts_with('-')) text.insert(0, "+");
    if (std::isfinite(numbers[i])) {
      left = std::max(left, text.find('.'));
      right = std::max(right, text.size() - text.find('.'));
    } else {
      widest_special = std::max(widest_special, text.size());
    }
  }
  const std::size_t width = std::max(left + right, widest_special);
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const std::size_t after =
        std::isfinite(numbers[i]) ? right - (texts[i].size() - texts[i].find('.')) : 0;
    texts[i] =
        fmt::format("{:>{}}{}{:{}}", texts[i], width - after, imaginary ? "j" : "", "", after);
  }
  return texts;
}

std::string lone_real_text(DType dtype, double number) {
  if (!std::isfinite(number)) return special_text(number);
  const Shortest shortest(dtype, number);
  const double limit = dtype == DType::float64 ? 1e16 : scientific_from(dtype);
  if (number != 0 && (std::abs(number) >= limit || std::abs(number) < 1e-4))
    return fmt::format("{:.{}e}", shortest.value, shortest.fraction_digits);
  return fmt::format("{:.{}f}", shortest.value,
                     std::max(shortest.fraction_digits - shortest.exponent, 1));
}

}  // namespace

std::vector<std::string> aligned_element_texts(DType dtype, std::string_view data) {
  const std::size_t size = item_size(dtype);
  const std::size_t count = data.size() / size;
  std::vector<std::string> texts(count);
  if (is_inexact(dtype)) {
    const DType part = component_type(dtype);
    const std::size_t parts = size / item_size(part);
    for (std::size_t which = 0; which < parts; ++which) {
      std::vector<double> numbers(count);
      for (std::size_t i = 0; i < count; ++i) numbers[i] = real_at(part, data, i * parts + which);
      const std::vector<std::string> column = real_texts(part, numbers, which == 1);
      for (std::size_t i = 0; i < count; ++i) texts[i] += column[i];
    }
    return texts;
  }
  std::size_t width = dtype == DType::boolean ? 5 : 0;
  for (std::size_t i = 0; i < count; ++i) {
    texts[i] = scalar_text(dtype, data.substr(i * size, size));
    width = std::max(width, texts[i].size());
  }
  for (std::string& text : texts) text.insert(0, width - text.size(), ' ');
  return texts;
}

std::string scalar_text(DType dtype, std::string_view element) {
  if (dtype == DType::boolean) return element[0] != 0 ? "True" : "False";
  if (!is_inexact(dtype)) return integer_text(dtype, element);
  const DType part = component_type(dtype);
  if (part == dtype) return lone_real_text(dtype, real_at(dtype, element, 0));
  const auto brief = [&](std::size_t which) {
    const std::string text = lone_real_text(part, real_at(part, element, which));
    return text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
  };
  return fmt::format("({}{}{}j)", brief(0), brief(1).starts_with('-') ? "" : "+", brief(1));
}

std::string element_json(DType dtype, std::string_view element) {
  if (!is_inexact(dtype)) return lowercase(scalar_text(dtype, element));
  const DType part = component_type(dtype);
  const std::string real = json_number(real_at(part, element, 0));
  return part == dtype ? real
                       : fmt::format("[{}, {}]", real, json_number(real_at(part, element, 1)));
}

}  // namespace ckpt
