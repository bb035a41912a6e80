#include "kernels/cast.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "base/bytes.h"
#include "kernels/dispatch.h"
#include "kernels/numbers.h"
#include "model/dtype.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cast.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

// Plain loops, which the compiler vectorises once for each instruction set.
HWY_BEFORE_NAMESPACE();
namespace ckpt::HWY_NAMESPACE {
namespace {

using namespace numbers;

// Elements pass through a buffer of floats, doubles or integers that stays in the first cache.
constexpr std::size_t kBatch = 1024;

template <class Small>
void decode_all(const std::byte* HWY_RESTRICT in, std::byte* HWY_RESTRICT out, std::size_t count) {
  using Stored = typename Small::Stored;
  for (std::size_t i = 0; i < count; ++i) {
    store(out + i * sizeof(float), Small::decode(load<Stored>(in + i * sizeof(Stored))));
  }
}

template <class Small>
bool encode_all(const std::byte* HWY_RESTRICT in, std::byte* HWY_RESTRICT out, std::size_t count) {
  unsigned overflowed = 0;
  // As one loop, GCC 12 merges the tests of bfloat16 into a branch, and then does not vectorise it.
  for (std::size_t i = 0; i < count; ++i)
    overflowed |= Small::overflows(load<float>(in + i * sizeof(float))) ? 1U : 0U;
  for (std::size_t i = 0; i < count; ++i) {
    store(out + i * sizeof(typename Small::Stored),
          Small::encode(load<float>(in + i * sizeof(float))));
  }
  return overflowed == 0;
}

template <class To, class From>
HWY_INLINE bool convert_one(From number, To& result) {
  if constexpr (std::is_same_v<To, bool>) {
    result = number != 0;
    return true;
  } else if constexpr (std::is_floating_point_v<To>) {
    result = static_cast<To>(number);
    if constexpr (sizeof(To) < sizeof(From) && std::is_floating_point_v<From>) {
      return (std::abs(result) == HUGE_VALF) == (std::abs(number) == HUGE_VAL);
    }
    return true;
  } else if constexpr (std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    constexpr From kEnd = static_cast<From>(To{1} << (Limits::digits - 1)) * 2;
    const bool fits = std::trunc(number) >= static_cast<From>(Limits::min()) && number < kEnd;
    const To nearest = number > 0 ? Limits::max() : number < 0 ? Limits::min() : To{0};
    result = fits ? static_cast<To>(number) : nearest;
    return fits;
  } else {
    result = static_cast<To>(number);  // NOLINT(bugprone-signed-char-misuse): int8 is a number
    return std::in_range<To>(number);
  }
}

template <class From, class To>
bool convert_all(const std::byte* HWY_RESTRICT in, std::byte* HWY_RESTRICT out, std::size_t count) {
  unsigned overflowed = 0;
  for (std::size_t i = 0; i < count; ++i) {
    To result;
    overflowed |= convert_one(load<From>(in + i * sizeof(From)), result) ? 0U : 1U;
    store(out + i * sizeof(To), result);
  }
  return overflowed == 0;
}

using Converter = bool (*)(const std::byte*, std::byte*, std::size_t);
using Decoder = void (*)(const std::byte*, std::byte*, std::size_t);

template <class From>
Converter converter_to(DType to) {
  switch (to) {
    case DType::boolean: return convert_all<From, bool>;
    case DType::int8: return convert_all<From, std::int8_t>;
    case DType::int16: return convert_all<From, std::int16_t>;
    case DType::int32: return convert_all<From, std::int32_t>;
    case DType::int64: return convert_all<From, std::int64_t>;
    case DType::uint8: return convert_all<From, std::uint8_t>;
    case DType::uint16: return convert_all<From, std::uint16_t>;
    case DType::uint32: return convert_all<From, std::uint32_t>;
    case DType::uint64: return convert_all<From, std::uint64_t>;
    case DType::float32: return convert_all<From, float>;
    default: return convert_all<From, double>;
  }
}

struct Widening {
  DType wide;
  Converter convert = nullptr;
  Decoder decode = nullptr;
};

// How a type becomes one of the four that hold every other exactly.
Widening widening_of(DType from) {
  switch (from) {
    case DType::float16: return {DType::float32, nullptr, decode_all<Float16>};
    case DType::bfloat16: return {DType::float32, nullptr, decode_all<BFloat16>};
    case DType::float8_e4m3fn: return {DType::float32, nullptr, decode_all<Float8E4M3>};
    case DType::float8_e5m2: return {DType::float32, nullptr, decode_all<Float8E5M2>};
    case DType::float8_e4m3fnuz: return {DType::float32, nullptr, decode_all<Float8E4M3NoMinus>};
    case DType::float8_e5m2fnuz: return {DType::float32, nullptr, decode_all<Float8E5M2NoMinus>};
    case DType::float8_e8m0fnu: return {DType::float32, nullptr, decode_all<Float8E8M0>};
    case DType::int8: return {DType::int64, convert_all<std::int8_t, std::int64_t>};
    case DType::int16: return {DType::int64, convert_all<std::int16_t, std::int64_t>};
    case DType::int32: return {DType::int64, convert_all<std::int32_t, std::int64_t>};
    case DType::boolean:
    case DType::uint8: return {DType::int64, convert_all<std::uint8_t, std::int64_t>};
    case DType::uint16: return {DType::int64, convert_all<std::uint16_t, std::int64_t>};
    case DType::uint32: return {DType::int64, convert_all<std::uint32_t, std::int64_t>};
    default: return {from};
  }
}

Converter converter_between(DType wide, DType to) {
  if (wide == DType::float32) return converter_to<float>(to);
  if (wide == DType::float64) return converter_to<double>(to);
  return wide == DType::int64 ? converter_to<std::int64_t>(to) : converter_to<std::uint64_t>(to);
}

// From floats. Like torch, doubles and integers are rounded to float on the way.
Converter encoder_of(DType from, DType to) {
  switch (to) {
    case DType::float16: return encode_all<Float16>;
    case DType::bfloat16:
      return item_size(from) >= 4 ? encode_all<BFloat16> : encode_all<BFloat16FromNarrow>;
    case DType::float8_e4m3fn: return encode_all<Float8E4M3>;
    case DType::float8_e5m2: return encode_all<Float8E5M2>;
    case DType::float8_e4m3fnuz: return encode_all<Float8E4M3NoMinus>;
    case DType::float8_e5m2fnuz: return encode_all<Float8E5M2NoMinus>;
    case DType::float8_e8m0fnu: return encode_all<Float8E8M0>;
    default: return nullptr;
  }
}

}  // namespace

bool cast_real(DType from, const std::byte* in, DType to, std::byte* out, std::size_t count) {
  const Widening widening = widening_of(from);
  const Converter encode = encoder_of(from, to);
  const DType middle = encode != nullptr ? DType::float32 : to;
  const Converter convert =
      widening.wide == middle ? nullptr : converter_between(widening.wide, middle);
  const std::size_t in_size = item_size(from);
  const std::size_t out_size = item_size(to);
  alignas(64) std::byte wide_buffer[kBatch * 8];
  alignas(64) std::byte middle_buffer[kBatch * 4];
  bool fits = true;
  for (std::size_t done = 0; done < count; done += kBatch) {
    const std::size_t batch = std::min(kBatch, count - done);
    const std::byte* data = in + done * in_size;
    std::byte* const target = out + done * out_size;
    if (widening.wide != from) {
      std::byte* const next = widening.wide == to ? target : wide_buffer;
      if (widening.decode != nullptr) widening.decode(data, next, batch);
      if (widening.convert != nullptr) widening.convert(data, next, batch);
      data = next;
    }
    if (convert != nullptr) {
      std::byte* const next = encode != nullptr ? middle_buffer : target;
      fits &= convert(data, next, batch);
      data = next;
    }
    if (encode != nullptr) fits &= encode(data, target, batch);
  }
  return fits;
}

}  // namespace ckpt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt {

bool can_cast(DType from, DType to) {
  return is_numeric(from) && is_numeric(to) &&
         (family(from) == Family::complex) == (family(to) == Family::complex);
}

bool cast_elements(DType from, const std::byte* in, DType to, std::byte* out, std::size_t count) {
  if (from == to) {
    std::copy_n(in, count * item_size(from), out);
    return true;
  }
  if (family(from) == Family::complex) count *= 2;
  return CKPT_DISPATCH(cast_real)(component_type(from), in, component_type(to), out, count);
}

void widen_to_double(DType from, const std::byte* in, double* out, std::size_t count) {
  cast_elements(from, in, DType::float64, reinterpret_cast<std::byte*>(out), count);
}

}  // namespace ckpt
#endif
