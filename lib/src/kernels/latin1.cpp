#include "kernels/latin1.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "kernels/dispatch.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/latin1.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ckpt::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Byte = std::uint8_t;

#if HWY_TARGET != HWY_SCALAR
using Shuffles = std::array<std::array<Byte, 16>, 256>;

// From eight (first, second) pairs, keeps each first and the seconds that the mask marks.
alignas(16) constexpr Shuffles kExpand = [] {
  Shuffles table{};
  for (unsigned mask = 0; mask < 256; ++mask) {
    for (unsigned lane = 0, at = 0; lane < 16; ++lane) {
      if (lane % 2 == 0 || (mask >> lane / 2 & 1) != 0) table[mask][at++] = static_cast<Byte>(lane);
    }
  }
  return table;
}();

// From eight bytes, drops those that the mask marks.
alignas(16) constexpr Shuffles kDrop = [] {
  Shuffles table{};
  for (unsigned mask = 0; mask < 256; ++mask) {
    for (unsigned lane = 0, at = 0; lane < 8; ++lane) {
      if ((mask >> lane & 1) == 0) table[mask][at++] = static_cast<Byte>(lane);
    }
  }
  return table;
}();
#endif

}  // namespace

std::size_t count_at_least(const Byte* data, std::size_t size, Byte threshold) {
  // A byte-wide counter for each lane holds this many rounds.
  constexpr std::size_t kLanes = 32;
  constexpr std::size_t kRounds = 255;
  std::size_t count = 0;
  std::size_t at = 0;
  while (size - at >= kLanes) {
    Byte counters[kLanes] = {};
    const std::size_t end = at + std::min((size - at) / kLanes, kRounds) * kLanes;
    for (; at < end; at += kLanes) {
      for (std::size_t i = 0; i < kLanes; ++i)
        counters[i] = static_cast<Byte>(counters[i] + (data[at + i] >= threshold ? 1 : 0));
    }
    for (const Byte counter : counters) count += counter;
  }
  for (; at < size; ++at) count += data[at] >= threshold ? 1 : 0;
  return count;
}

std::size_t encode(const Byte* in, std::size_t size, Byte* out) {
  std::size_t at = 0;
  Byte* next = out;
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<Byte> d;
  for (; at + 16 <= size; at += 16) {
    const auto bytes = hn::LoadU(d, in + at);
    const auto wide = hn::TestBit(bytes, hn::Set(d, 0x80));
    const auto first =
        hn::IfThenElse(wide, hn::Or(hn::ShiftRight<6>(bytes), hn::Set(d, 0xC0)), bytes);
    const auto second = hn::And(bytes, hn::Set(d, 0xBF));
    Byte masks[8];
    hn::StoreMaskBits(d, wide, masks);
    hn::StoreU(hn::TableLookupBytes(hn::InterleaveLower(d, first, second),
                                    hn::Load(d, kExpand[masks[0]].data())),
               d, next);
    next += 8 + std::popcount(masks[0]);
    hn::StoreU(hn::TableLookupBytes(hn::InterleaveUpper(d, first, second),
                                    hn::Load(d, kExpand[masks[1]].data())),
               d, next);
    next += 8 + std::popcount(masks[1]);
  }
#endif
  for (; at < size; ++at) {
    if (in[at] >= 0x80) *next++ = static_cast<Byte>(0xC0 | in[at] >> 6);
    *next++ = in[at] >= 0x80 ? in[at] & 0xBF : in[at];
  }
  return static_cast<std::size_t>(next - out);
}

// With bytes for flags, and no short circuits, so that it vectorises.
bool is_valid(const Byte* in, std::size_t size) {
  Byte bad = 0;
  for (std::size_t at = 0; at < size; ++at) {
    const Byte after_lead = (in - 1)[at] >= 0xC0 ? 1 : 0;
    const Byte continuation = (in[at] & 0xC0) == 0x80 ? 1 : 0;
    const Byte lead = in[at] >= 0xC0 ? 1 : 0;
    const Byte latin1_lead = (in[at] & 0xFE) == 0xC2 ? 1 : 0;
    bad |= static_cast<Byte>((after_lead ^ continuation) | (lead ^ latin1_lead));
  }
  return bad == 0;
}

std::size_t decode(const Byte* in, std::size_t size, Byte* out) {
  std::size_t at = 0;
  Byte* next = out;
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<Byte> d;
  const auto top_bits = hn::Set(d, 0xC0);
  for (; at + 16 <= size; at += 16) {
    const auto text = hn::LoadU(d, in + at);
    const auto after_c3 = hn::Eq(hn::LoadU(d, in + at - 1), hn::Set(d, 0xC3));
    const auto bytes = hn::Or(text, hn::IfThenElseZero(after_c3, top_bits));
    Byte leads[8];
    hn::StoreMaskBits(d, hn::Eq(hn::And(text, top_bits), top_bits), leads);
    hn::StoreU(hn::TableLookupBytes(bytes, hn::Load(d, kDrop[leads[0]].data())), d, next);
    next += 8 - std::popcount(leads[0]);
    hn::StoreU(
        hn::TableLookupBytes(hn::ShiftRightBytes<8>(d, bytes), hn::Load(d, kDrop[leads[1]].data())),
        d, next);
    next += 8 - std::popcount(leads[1]);
  }
#endif
  for (; at < size; ++at) {
    if (in[at] < 0xC0) *next++ = (in - 1)[at] == 0xC3 ? in[at] | 0xC0 : in[at];
  }
  return static_cast<std::size_t>(next - out);
}

}  // namespace ckpt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt {

namespace {

const std::uint8_t* raw(std::span<const std::byte> bytes) {
  return reinterpret_cast<const std::uint8_t*>(bytes.data());
}

}  // namespace

std::size_t latin1_encoded_size(std::span<const std::byte> bytes) {
  return bytes.size() + CKPT_DISPATCH(count_at_least)(raw(bytes), bytes.size(), 0x80);
}

std::size_t latin1_encode(std::span<const std::byte> bytes, std::byte* out) {
  return CKPT_DISPATCH(encode)(raw(bytes), bytes.size(), reinterpret_cast<std::uint8_t*>(out));
}

std::size_t latin1_decoded_size(std::span<const std::byte> text) {
  return text.size() - CKPT_DISPATCH(count_at_least)(raw(text), text.size(), 0xC0);
}

std::optional<std::size_t> latin1_decode(std::span<const std::byte> text, std::byte* out) {
  if (!CKPT_DISPATCH(is_valid)(raw(text), text.size())) return std::nullopt;
  return CKPT_DISPATCH(decode)(raw(text), text.size(), reinterpret_cast<std::uint8_t*>(out));
}

}  // namespace ckpt
#endif
