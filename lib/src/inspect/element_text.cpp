#include "inspect/element_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "kernels/cast.h"
#include "model/dtype.h"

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

std::string without_trailing_zeros(std::string text) {
  text.erase(text.find_last_not_of('0') + 1);
  return text;
}

std::string positional(double exact, const Shortest& shortest) {
  const int digits = std::max(shortest.fraction_digits - shortest.exponent, 0);
  return without_trailing_zeros(fmt::format(
      "{:#.{}f}", digits > kPrecision ? exact : shortest.value, std::min(digits, kPrecision)));
}

/// Real elements, or one part of complex ones, lined up on the decimal point. Imaginary parts
/// always have a sign, and end in "j".
class RealColumn {
 public:
  RealColumn(DType dtype, std::string_view data, bool imaginary)
      : dtype_(component_type(dtype)),
        data_(data),
        parts_(item_size(dtype) / item_size(dtype_)),
        count_(data.size() / item_size(dtype)),
        imaginary_(imaginary),
        scientific_(needs_exponents()) {
    if (scientific_) choose_digits();
    std::size_t left = 0;
    for (std::size_t i = 0; i < count_; ++i) {
      const std::string text = unpadded(at(i));
      if (std::isfinite(at(i))) {
        left = std::max(left, text.find('.'));
        right_ = std::max(right_, text.size() - text.find('.'));
      } else {
        width_ = std::max(width_, text.size());
      }
    }
    width_ = std::max(left + right_, width_);
  }

  std::string operator()(std::size_t index) const {
    const std::string text = unpadded(at(index));
    const std::size_t after =
        std::isfinite(at(index)) ? right_ - (text.size() - text.find('.')) : 0;
    return fmt::format("{:>{}}{}{:{}}", text, width_ - after, imaginary_ ? "j" : "", "", after);
  }

 private:
  double at(std::size_t index) const {
    return real_at(dtype_, data_, index * parts_ + (imaginary_ ? 1 : 0));
  }

  bool needs_exponents() const {
    double smallest = HUGE_VAL;
    double largest = 0;
    for (std::size_t i = 0; i < count_; ++i) {
      const double size = std::abs(at(i));
      if (!std::isfinite(size) || size == 0) continue;
      smallest = std::min(smallest, size);
      largest = std::max(largest, size);
    }
    return largest > 0 &&
           (largest >= scientific_from(dtype_) || smallest < 1e-4 || largest / smallest > 1e3);
  }

  void choose_digits() {
    for (std::size_t i = 0; i < count_; ++i) {
      if (!std::isfinite(at(i))) continue;
      const Shortest shortest(dtype_, at(i));
      const std::string text =
          fmt::format("{:#.{}e}", std::abs(at(i)), std::min(shortest.fraction_digits, kPrecision));
      digits_ =
          std::max(digits_, without_trailing_zeros(text.substr(0, text.find('e'))).size() - 2);
      if (std::abs(shortest.exponent) >= 100) exponent_digits_ = 3;
    }
  }

  std::string with_exponent(double number) const {
    std::string text = fmt::format("{:#.{}e}", number, digits_);
    const std::size_t start = text.find('e') + 2;
    text.insert(start, exponent_digits_ - std::min(exponent_digits_, text.size() - start), '0');
    return text;
  }

  std::string unpadded(double number) const {
    const std::string text = !std::isfinite(number) ? special_text(number)
                             : scientific_          ? with_exponent(number)
                                                    : positional(number, Shortest(dtype_, number));
    return imaginary_ && !text.starts_with('-') ? "+" + text : text;
  }

  DType dtype_;
  std::string_view data_;
  std::size_t parts_;
  std::size_t count_;
  bool imaginary_;
  bool scientific_;
  std::size_t digits_ = 0;
  std::size_t exponent_digits_ = 2;
  std::size_t right_ = 1;
  std::size_t width_ = 0;
};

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

std::function<std::string(std::size_t)> aligned_element_texts(DType dtype, std::string_view data) {
  if (family(dtype) == Family::floating) return RealColumn(dtype, data, false);
  if (family(dtype) == Family::complex) {
    return [real = RealColumn(dtype, data, false), imaginary = RealColumn(dtype, data, true)](
               std::size_t index) { return real(index) + imaginary(index); };
  }
  const std::size_t size = item_size(dtype);
  const auto unpadded = [=](std::size_t i) {
    return scalar_text(dtype, data.substr(i * size, size));
  };
  std::size_t width = dtype == DType::boolean ? 5 : 0;
  for (std::size_t i = 0; i < data.size() / size; ++i) width = std::max(width, unpadded(i).size());
  return [=](std::size_t index) { return fmt::format("{:>{}}", unpadded(index), width); };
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
