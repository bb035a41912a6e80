#include "kernels/ggml_blocks.h"

#include <array>

#include "base/bytes.h"
#include "kernels/dispatch.h"
#include "kernels/numbers.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ggml_blocks.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

// Plain loops, which the compiler vectorises once for each instruction set.
//
// Each product that something is added to is exact: a float16's 11 bits times integers of 11 bits
// at most. So a fused multiply-add gives the same bits as two steps do, on any processor.
HWY_BEFORE_NAMESPACE();
namespace ckpt::HWY_NAMESPACE {
namespace {

template <std::size_t kCount>
using Codes = std::array<std::int8_t, kCount>;
using Block = const std::uint8_t*;

constexpr Codes<16> kNonLinear = {-127, -104, -83, -65, -49, -35, -22, -10,
                                  1,    13,   25,  38,  53,  69,  89,  113};
// Twice the values of FP4, without its minus zero.
constexpr Codes<16> kDoubledFp4 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

HWY_INLINE float half_at(Block bytes) {
  return numbers::Float16::decode(load<std::uint16_t>(bytes));
}

// Each run of `kRun` bytes gives its lowest bits to as many codes, then its next bits to the next.
template <std::size_t kCount, std::size_t kBits, std::size_t kRun>
HWY_INLINE Codes<kCount> fields(Block HWY_RESTRICT bytes) {
  constexpr std::size_t kPerByte = 8 / kBits;
  Codes<kCount> codes;
  for (std::size_t run = 0; run < kCount / kRun / kPerByte; ++run) {
#pragma GCC unroll 8
    for (std::size_t part = 0; part < kPerByte; ++part) {
      for (std::size_t i = 0; i < kRun; ++i) {
        codes[(run * kPerByte + part) * kRun + i] =
            static_cast<std::int8_t>(bytes[run * kRun + i] >> (kBits * part) & ((1 << kBits) - 1));
      }
    }
  }
  return codes;
}

template <int kWeight, int kMinus, std::size_t kCount>
HWY_INLINE Codes<kCount> combined(Codes<kCount> low, const Codes<kCount>& high) {
  for (std::size_t i = 0; i < kCount; ++i)
    low[i] = static_cast<std::int8_t>(low[i] + kWeight * high[i] - kMinus);
  return low;
}

template <std::size_t kCount>
HWY_INLINE Codes<kCount> looked_up(Codes<kCount> codes, const Codes<16>& table) {
  for (std::int8_t& code : codes) code = table[static_cast<std::uint8_t>(code)];
  return codes;
}

// `group` counts runs of `kLength` elements.
template <std::size_t kLength, std::size_t kCount>
HWY_INLINE void put(const Codes<kCount>& codes, std::size_t group, float scale,
                    std::byte* HWY_RESTRICT out) {
  for (std::size_t i = 0; i < kLength; ++i) {
    const std::size_t at = group * kLength + i;
    store(out + at * sizeof(float), scale * static_cast<float>(codes[at]));
  }
}

template <std::size_t kLength, std::size_t kCount>
HWY_INLINE void put(const Codes<kCount>& codes, std::size_t group, float scale, float offset,
                    std::byte* HWY_RESTRICT out) {
  for (std::size_t i = 0; i < kLength; ++i) {
    const std::size_t at = group * kLength + i;
    store(out + at * sizeof(float), scale * static_cast<float>(codes[at]) + offset);
  }
}

template <std::size_t kLength, std::size_t kGroups>
HWY_INLINE void put_groups(const Codes<kLength * kGroups>& codes, const Codes<kGroups>& scales,
                           float scale, std::byte* out) {
  for (std::size_t group = 0; group < kGroups; ++group)
    put<kLength>(codes, group, scale * static_cast<float>(scales[group]), out);
}

// Q4_K and Q5_K start with two factors, and eight scales and minimums of six bits each.
HWY_INLINE void put_with_minimums(const Codes<256>& codes, Block block, std::byte* out) {
  const float scale = half_at(block);
  const float minimum = half_at(block + 2);
  const Block packed = block + 4;
  for (std::size_t j = 0; j < 8; ++j) {
    const int times = j < 4 ? packed[j] & 63 : (packed[j + 4] & 15) | (packed[j - 4] >> 6 << 4);
    const int less = j < 4 ? packed[j + 4] & 63 : (packed[j + 4] >> 4) | (packed[j] >> 6 << 4);
    put<32>(codes, j, scale * static_cast<float>(times), -(minimum * static_cast<float>(less)),
            out);
  }
}

template <std::size_t kCount>
HWY_INLINE Codes<kCount> signed_bytes(Block bytes) {
  return load<Codes<kCount>>(bytes);
}

HWY_INLINE void q4_0(Block block, std::byte* out) {
  put<32>(combined<0, 8>(fields<32, 4, 16>(block + 2), Codes<32>{}), 0, half_at(block), out);
}

HWY_INLINE void q4_1(Block block, std::byte* out) {
  put<32>(fields<32, 4, 16>(block + 4), 0, half_at(block), half_at(block + 2), out);
}

HWY_INLINE void q5_0(Block block, std::byte* out) {
  put<32>(combined<16, 16>(fields<32, 4, 16>(block + 6), fields<32, 1, 1>(block + 2)), 0,
          half_at(block), out);
}

HWY_INLINE void q5_1(Block block, std::byte* out) {
  put<32>(combined<16, 0>(fields<32, 4, 16>(block + 8), fields<32, 1, 1>(block + 4)), 0,
          half_at(block), half_at(block + 2), out);
}

HWY_INLINE void q8_0(Block block, std::byte* out) {
  put<32>(signed_bytes<32>(block + 2), 0, half_at(block), out);
}

HWY_INLINE void q2_k(Block block, std::byte* out) {
  const Codes<256> codes = fields<256, 2, 32>(block + 16);
  const float scale = half_at(block + 80);
  const float minimum = half_at(block + 82);
  for (std::size_t j = 0; j < 16; ++j) {
    put<16>(codes, j, scale * static_cast<float>(block[j] & 15),
            -(minimum * static_cast<float>(block[j] >> 4)), out);
  }
}

HWY_INLINE void q3_k(Block block, std::byte* out) {
  put_groups<16>(combined<4, 4>(fields<256, 2, 32>(block + 32), fields<256, 1, 32>(block)),
                 combined<16, 32>(fields<16, 4, 8>(block + 96), fields<16, 2, 4>(block + 104)),
                 half_at(block + 108), out);
}

HWY_INLINE void q4_k(Block block, std::byte* out) {
  put_with_minimums(fields<256, 4, 32>(block + 16), block, out);
}

HWY_INLINE void q5_k(Block block, std::byte* out) {
  put_with_minimums(combined<16, 0>(fields<256, 4, 32>(block + 48), fields<256, 1, 32>(block + 16)),
                    block, out);
}

HWY_INLINE void q6_k(Block block, std::byte* out) {
  put_groups<16>(combined<16, 32>(fields<256, 4, 64>(block), fields<256, 2, 32>(block + 128)),
                 signed_bytes<16>(block + 192), half_at(block + 208), out);
}

HWY_INLINE void iq4_nl(Block block, std::byte* out) {
  put<32>(looked_up(fields<32, 4, 16>(block + 2), kNonLinear), 0, half_at(block), out);
}

HWY_INLINE void iq4_xs(Block block, std::byte* out) {
  put_groups<32>(looked_up(fields<256, 4, 16>(block + 8), kNonLinear),
                 combined<16, 32>(fields<8, 4, 1>(block + 4), fields<8, 2, 1>(block + 2)),
                 half_at(block), out);
}

HWY_INLINE void mxfp4(Block block, std::byte* out) {
  // Two to the power of the byte less 128, of which the lowest two are subnormal.
  const std::uint32_t exponent = block[0];
  const float scale =
      numbers::float_of(exponent < 2 ? 0x200000U << exponent : (exponent - 1) << 23);
  put<32>(looked_up(fields<32, 4, 16>(block + 1), kDoubledFp4), 0, scale, out);
}

template <void (*kDecode)(Block, std::byte*), std::size_t kBytes, std::size_t kElements>
HWY_NOINLINE void each(const std::byte* HWY_RESTRICT blocks, std::size_t count,
                       std::byte* HWY_RESTRICT out) {
  for (std::size_t i = 0; i < count; ++i)
    kDecode(reinterpret_cast<Block>(blocks) + i * kBytes, out + i * kElements * sizeof(float));
}

}  // namespace

void decode_each(BlockCoding coding, const std::byte* blocks, std::size_t count, std::byte* out) {
  switch (coding) {
    case BlockCoding::q4_0: return each<q4_0, 18, 32>(blocks, count, out);
    case BlockCoding::q4_1: return each<q4_1, 20, 32>(blocks, count, out);
    case BlockCoding::q5_0: return each<q5_0, 22, 32>(blocks, count, out);
    case BlockCoding::q5_1: return each<q5_1, 24, 32>(blocks, count, out);
    case BlockCoding::q8_0: return each<q8_0, 34, 32>(blocks, count, out);
    case BlockCoding::q2_k: return each<q2_k, 84, 256>(blocks, count, out);
    case BlockCoding::q3_k: return each<q3_k, 110, 256>(blocks, count, out);
    case BlockCoding::q4_k: return each<q4_k, 144, 256>(blocks, count, out);
    case BlockCoding::q5_k: return each<q5_k, 176, 256>(blocks, count, out);
    case BlockCoding::q6_k: return each<q6_k, 210, 256>(blocks, count, out);
    case BlockCoding::iq4_nl: return each<iq4_nl, 18, 32>(blocks, count, out);
    case BlockCoding::iq4_xs: return each<iq4_xs, 136, 256>(blocks, count, out);
    case BlockCoding::mxfp4: return each<mxfp4, 17, 32>(blocks, count, out);
    case BlockCoding::none: break;
  }
}

}  // namespace ckpt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt {

void decode_blocks(BlockCoding coding, const std::byte* blocks, std::size_t count, std::byte* out) {
  CKPT_DISPATCH(decode_each)(coding, blocks, count, out);
}

}  // namespace ckpt
#endif
