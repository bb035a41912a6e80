#pragma once

#include <bit>
#include <cstdint>

// Bit-exact conversions between float and the narrower floating types. They round to nearest even,
// and give the NaNs and overflows that torch gives on x86. They have no branches that a compiler
// cannot turn into vector selects.
namespace ckpt::numbers {

inline std::uint32_t bits_of(float number) {
  return std::bit_cast<std::uint32_t>(number);
}

inline float float_of(std::uint32_t bits) {
  return std::bit_cast<float>(bits);
}

constexpr std::uint32_t kInfinityBits = 0x7F800000;
constexpr std::uint32_t kQuietNanBits = 0x7FC00000;
constexpr std::uint32_t kMagnitudeMask = 0x7FFFFFFF;

enum class Specials {
  ieee,     // The top exponent holds the infinities and NaNs.
  finite,   // No infinity; the all-ones magnitude is NaN.
  no_minus  // No infinity and no minus zero, whose code is NaN.
};

template <class StoredAs, int kExponentBits, int kMantissaBits, int kBias, Specials kSpecials>
struct SmallFloat {
  using Stored = StoredAs;
  static constexpr int kSignShift = kExponentBits + kMantissaBits;
  static constexpr int kDropped = 23 - kMantissaBits;
  static constexpr std::uint32_t kSignBit = 1U << kSignShift;
  static constexpr std::uint32_t kAllOnes = kSignBit - 1;
  static constexpr std::uint32_t kTopExponent = kAllOnes >> kMantissaBits << kMantissaBits;
  static constexpr std::uint32_t kLargest = kSpecials == Specials::ieee     ? kTopExponent - 1
                                            : kSpecials == Specials::finite ? kAllOnes - 1
                                                                            : kAllOnes;
  static constexpr std::uint32_t kRebias = static_cast<std::uint32_t>(127 - kBias) << 23;
  static constexpr std::uint32_t kSmallestNormal = kRebias + (1U << 23);
  // Adding this float shifts a subnormal's bits to the bottom, and the hardware rounds them.
  static constexpr std::uint32_t kSubnormalAnchor = kSmallestNormal + (kDropped << 23);

  static std::uint32_t rounded(std::uint32_t magnitude) {
    const std::uint32_t odd = magnitude >> kDropped & 1;
    const std::uint32_t normal =
        (magnitude - kRebias + (1U << (kDropped - 1)) - 1 + odd) >> kDropped;
    const std::uint32_t subnormal =
        bits_of(float_of(magnitude) + float_of(kSubnormalAnchor)) - kSubnormalAnchor;
    return magnitude < kSmallestNormal ? subnormal : normal;
  }

  /// Whether a number, or an infinity that this type lacks, is beyond its range.
  static bool overflows(float number) {
    constexpr std::uint32_t kFirstBeyond =
        (kLargest << kDropped) + kRebias + (1U << (kDropped - 1)) + (kLargest % 2 == 0 ? 1 : 0);
    constexpr std::uint32_t kEnd = kInfinityBits + (kSpecials == Specials::ieee ? 0 : 1);
    return (bits_of(number) & kMagnitudeMask) - kFirstBeyond < kEnd - kFirstBeyond;
  }

  static Stored encode(float number) {
    const std::uint32_t magnitude = bits_of(number) & kMagnitudeMask;
    const std::uint32_t sign = bits_of(number) >> 31 << kSignShift;
    const std::uint32_t code = rounded(magnitude);
    const bool nan = magnitude > kInfinityBits;
    if constexpr (kSpecials == Specials::no_minus) {
      return static_cast<Stored>(code > kLargest ? kSignBit : code == 0 ? 0 : sign | code);
    } else {
      constexpr std::uint32_t kCeiling = kSpecials == Specials::ieee ? kTopExponent : kLargest;
      const std::uint32_t nan_code =
          sizeof(Stored) == 1 ? kAllOnes : (magnitude | kQuietNanBits) >> kDropped & kAllOnes;
      return static_cast<Stored>(sign | (nan ? nan_code : code < kCeiling ? code : kCeiling));
    }
  }

  static float decode(Stored stored) {
    const std::uint32_t code = stored & kAllOnes;
    const std::uint32_t sign = (stored & kSignBit) << (31 - kSignShift);
    const std::uint32_t shifted = code << kDropped;
    const std::uint32_t subnormal =
        bits_of(float_of(shifted + kSmallestNormal) - float_of(kSmallestNormal));
    const std::uint32_t finite = code < (1U << kMantissaBits) ? subnormal : shifted + kRebias;
    if constexpr (kSpecials == Specials::no_minus) {
      return float_of(stored == kSignBit ? kInfinityBits + 1 : sign | finite);
    } else {
      const bool infinite = kSpecials == Specials::ieee && code == kTopExponent;
      const std::uint32_t special = infinite ? kInfinityBits : kQuietNanBits | shifted;
      return float_of(sign | (code > kLargest ? special : finite));
    }
  }
};

using Float16 = SmallFloat<std::uint16_t, 5, 10, 15, Specials::ieee>;
using Float8E5M2 = SmallFloat<std::uint8_t, 5, 2, 15, Specials::ieee>;
using Float8E4M3 = SmallFloat<std::uint8_t, 4, 3, 7, Specials::finite>;
using Float8E5M2NoMinus = SmallFloat<std::uint8_t, 5, 2, 16, Specials::no_minus>;
using Float8E4M3NoMinus = SmallFloat<std::uint8_t, 4, 3, 8, Specials::no_minus>;

template <std::uint16_t kNan>
struct BFloat16WithNan {
  using Stored = std::uint16_t;

  static bool overflows(float number) {
    constexpr std::uint32_t kFirstBeyond = 0x7F7F8000;
    return (bits_of(number) & kMagnitudeMask) - kFirstBeyond < kInfinityBits - kFirstBeyond;
  }
  static Stored encode(float number) {
    const std::uint32_t bits = bits_of(number);
    const std::uint32_t code = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return static_cast<Stored>((bits & kMagnitudeMask) > kInfinityBits ? kNan : code);
  }
  static float decode(Stored stored) { return float_of(static_cast<std::uint32_t>(stored) << 16); }
};

// Torch's vector code, which it uses from float32 and float64, has another NaN than its scalar
// code.
using BFloat16 = BFloat16WithNan<0xFFFF>;
using BFloat16FromNarrow = BFloat16WithNan<0x7FC0>;

/// A bare exponent: powers of two, with no sign and no zero.
struct Float8E8M0 {
  using Stored = std::uint8_t;

  static bool overflows(float number) {
    constexpr std::uint32_t kFirstBeyond = 0x7F400000;
    const bool negative = number < 0;
    return negative ||
           (bits_of(number) & kMagnitudeMask) - kFirstBeyond <= kInfinityBits - kFirstBeyond;
  }
  static Stored encode(float number) {
    const std::uint32_t magnitude = bits_of(number) & kMagnitudeMask;
    const std::uint32_t code = magnitude == 1U << 22 ? 0 : (magnitude + (1U << 22)) >> 23;
    return static_cast<Stored>(code < 0xFF ? code : 0xFF);
  }
  static float decode(Stored stored) {
    const std::uint32_t bits = static_cast<std::uint32_t>(stored) << 23;
    return float_of(stored == 0 ? 1U << 22 : stored == 0xFF ? kInfinityBits + 1 : bits);
  }
};

}  // namespace ckpt::numbers
