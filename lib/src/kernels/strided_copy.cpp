#include "kernels/strided_copy.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/dispatch.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/strided_copy.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ckpt::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t kLine = 64;
// The bytes that go to one row of the output at a time.
constexpr std::size_t kStripBytes = 4 * kLine;

template <std::size_t kSize>
HWY_INLINE void copy_one_by_one(const std::byte* in, std::byte* out, Axis rows, Axis columns) {
  for (std::uint64_t row = 0; row < rows.extent; ++row) {
    for (std::uint64_t column = 0; column < columns.extent; ++column) {
      std::memcpy(out + (row * rows.out_stride + column * columns.out_stride) * kSize,
                  in + (row * rows.in_stride + column * columns.in_stride) * kSize, kSize);
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
// Interleaving the two halves of n vectors, log2(n) times over, transposes them.
template <class T>
HWY_INLINE void transpose_square(const std::byte* in, std::size_t in_pitch, std::byte* out,
                                 std::size_t out_pitch) {
  constexpr std::size_t kLanes = 16 / sizeof(T);
  const hn::Full128<T> d;
  const hn::Full128<std::uint8_t> bytes;
  hn::Vec<hn::Full128<T>> lines[kLanes];
  for (std::size_t i = 0; i < kLanes; ++i) {
    lines[i] =
        hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const std::uint8_t*>(in + i * in_pitch)));
  }
  for (std::size_t round = 1; round < kLanes; round *= 2) {
    hn::Vec<hn::Full128<T>> mixed[kLanes];
    for (std::size_t i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, lines[i], lines[i + kLanes / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, lines[i], lines[i + kLanes / 2]);
    }
    for (std::size_t i = 0; i < kLanes; ++i) lines[i] = mixed[i];
  }
  for (std::size_t i = 0; i < kLanes; ++i) {
    hn::StoreU(hn::BitCast(bytes, lines[i]), bytes,
               reinterpret_cast<std::uint8_t*>(out + i * out_pitch));
  }
}

// A cache line from each of the input's rows, by way of a buffer. Rows that are a power of two
// apart evict each other, so each line is visited just once on either side. The processor foresees
// neither side, so the output is fetched meanwhile, and the input that is `upcoming`.
template <class T>
HWY_INLINE void transpose_lines(const std::byte* in, std::size_t in_pitch, std::byte* out,
                                std::size_t out_pitch, std::size_t columns,
                                const std::byte* upcoming) {
  constexpr std::size_t kRows = kLine / sizeof(T);
  constexpr std::size_t kLanes = 16 / sizeof(T);
  alignas(kLine) std::byte tile[kRows * kStripBytes];
  const std::size_t width = columns * sizeof(T);
  std::size_t fetched = 0;
  for (std::size_t column = 0; column < columns; column += kLanes) {
    for (std::size_t i = column; i < column + kLanes; ++i)
      __builtin_prefetch(upcoming + i * in_pitch + kLine - 1, 0, 2);
    for (; fetched * columns < (column + kLanes) * kRows; ++fetched) {
      for (std::size_t at = 0; at <= width; at += kLine)
        __builtin_prefetch(out + fetched * out_pitch + at, 1, 2);
    }
    for (std::size_t row = 0; row < kRows; row += kLanes)
      transpose_square<T>(in + column * in_pitch + row * sizeof(T), in_pitch,
                          tile + row * kStripBytes + column * sizeof(T), kStripBytes);
  }
  for (std::size_t row = 0; row < kRows; ++row) {
    // A constant size is copied inline.
    width == kStripBytes ? std::memcpy(out + row * out_pitch, tile + row * kStripBytes, kStripBytes)
                         : std::memcpy(out + row * out_pitch, tile + row * kStripBytes, width);
  }
}
#endif

// The input runs along `rows` and the output along `columns`.
template <class T>
void copy_plane_of(const std::byte* in, std::byte* out, Axis rows, Axis columns) {
  constexpr std::size_t kSize = sizeof(T);
  constexpr std::size_t kLanes = 16 / kSize;
  Axis strip = columns;
  for (std::uint64_t left = 0; left < columns.extent; left += strip.extent) {
    const std::byte* const from = in + left * columns.in_stride * kSize;
    std::byte* const to = out + left * columns.out_stride * kSize;
    strip.extent = std::min<std::uint64_t>(kStripBytes / kSize, columns.extent - left);
    if (strip.extent > kLanes) strip.extent -= strip.extent % kLanes;
    std::uint64_t row = 0;
#if HWY_TARGET != HWY_SCALAR
    if constexpr (kSize <= 8) {
      const std::size_t in_pitch = columns.in_stride * kSize;
      const std::size_t out_pitch = rows.out_stride * kSize;
      const bool whole =
          rows.in_stride == 1 && columns.out_stride == 1 && strip.extent % kLanes == 0;
      constexpr std::size_t kRows = kLine / kSize;
      for (; whole && row + kRows <= rows.extent; row += kRows) {
        const std::byte* upcoming =
            from + (row + kRows < rows.extent ? row * kSize + kLine : strip.extent * in_pitch);
        transpose_lines<T>(from + row * kSize, in_pitch, to + row * out_pitch, out_pitch,
                           strip.extent, upcoming);
      }
      for (; whole && row + kLanes <= rows.extent; row += kLanes) {
        for (std::uint64_t column = 0; column < strip.extent; column += kLanes) {
          transpose_square<T>(from + column * in_pitch + row * kSize, in_pitch,
                              to + row * out_pitch + column * kSize, out_pitch);
        }
      }
    }
#endif
    copy_one_by_one<kSize>(from + row * rows.in_stride * kSize, to + row * rows.out_stride * kSize,
                           {rows.extent - row, rows.in_stride, rows.out_stride}, strip);
  }
}

}  // namespace

void copy_plane(const std::byte* in, std::byte* out, Axis rows, Axis columns, std::size_t size) {
  if (columns.in_stride == 1 && columns.out_stride == 1) {
    for (std::uint64_t row = 0; row < rows.extent; ++row) {
      std::memcpy(out + row * rows.out_stride * size, in + row * rows.in_stride * size,
                  columns.extent * size);
    }
    return;
  }
  switch (size) {
    case 1: return copy_plane_of<std::uint8_t>(in, out, rows, columns);
    case 2: return copy_plane_of<std::uint16_t>(in, out, rows, columns);
    case 4: return copy_plane_of<std::uint32_t>(in, out, rows, columns);
    case 8: return copy_plane_of<std::uint64_t>(in, out, rows, columns);
    default: return copy_plane_of<std::uint64_t[2]>(in, out, rows, columns);
  }
}

}  // namespace ckpt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt {

namespace {

// Takes out the axis along which `stride` is smallest.
Axis take_fastest(std::vector<Axis>& axes, std::uint64_t Axis::*stride) {
  if (axes.empty()) return {};
  const auto fastest =
      std::min_element(axes.begin(), axes.end(),
                       [&](const Axis& a, const Axis& b) { return a.*stride < b.*stride; });
  const Axis axis = *fastest;
  axes.erase(fastest);
  return axis;
}

void copy_planes(const std::byte* in, std::byte* out, std::span<const Axis> outer, Axis rows,
                 Axis columns, std::size_t size) {
  if (outer.empty()) return CKPT_DISPATCH(copy_plane)(in, out, rows, columns, size);
  for (std::uint64_t i = 0; i < outer[0].extent; ++i) {
    copy_planes(in + i * outer[0].in_stride * size, out + i * outer[0].out_stride * size,
                outer.subspan(1), rows, columns, size);
  }
}

}  // namespace

void copy_strided(const std::byte* in, std::byte* out, std::span<const Axis> axes,
                  std::size_t item_size) {
  std::vector<Axis> outer(axes.begin(), axes.end());
  std::erase_if(outer, [](const Axis& axis) { return axis.extent == 1; });
  const Axis columns = take_fastest(outer, &Axis::out_stride);
  const Axis rows = take_fastest(outer, &Axis::in_stride);
  copy_planes(in, out, outer, rows, columns, item_size);
}

}  // namespace ckpt
#endif
