#include "kernels/random.h"

#include <algorithm>

#include "base/bytes.h"
#include "kernels/cast.h"
#include "kernels/dispatch.h"
#include "model/dtype.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/random.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ckpt::HWY_NAMESPACE {
namespace {

// SplitMix64's output for a given step.
HWY_INLINE std::uint64_t word_at(std::uint64_t key, std::uint64_t position) {
  std::uint64_t z = key + (position + 1) * 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

template <class T>
void fill_bits(std::uint64_t key, std::uint64_t first, std::size_t count, std::byte* out,
               std::uint64_t mask = ~std::uint64_t{0}) {
  for (std::size_t i = 0; i < count; ++i) {
    store(out + i * sizeof(T), static_cast<T>(word_at(key, first + i) & mask));
  }
}

}  // namespace

void fill_native(DType dtype, std::uint64_t key, std::uint64_t first, std::size_t count,
                 std::byte* out) {
  if (dtype == DType::float32) {
    for (std::size_t i = 0; i < count; ++i) {
      const auto steps = static_cast<std::int32_t>(word_at(key, first + i)) >> 7;
      store(out + i * 4, static_cast<float>(steps) * 0x1p-24F);
    }
  } else if (dtype == DType::float64) {
    for (std::size_t i = 0; i < count; ++i) {
      const auto steps = static_cast<std::int64_t>(word_at(key, first + i)) >> 10;
      store(out + i * 8, static_cast<double>(steps) * 0x1p-53);
    }
  } else {
    switch (item_size(dtype)) {
      case 1:
        return fill_bits<std::uint8_t>(key, first, count, out, dtype == DType::boolean ? 1 : 0xFF);
      case 2: return fill_bits<std::uint16_t>(key, first, count, out);
      case 4: return fill_bits<std::uint32_t>(key, first, count, out);
      default: return fill_bits<std::uint64_t>(key, first, count, out);
    }
  }
}

}  // namespace ckpt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt {

void fill_random(DType dtype, std::uint64_t key, std::uint64_t first, std::size_t count,
                 std::byte* out) {
  if (family(dtype) == Family::complex) {
    return fill_random(component_type(dtype), key, 2 * first, 2 * count, out);
  }
  if (family(dtype) != Family::floating || item_size(dtype) >= 4) {
    return CKPT_DISPATCH(fill_native)(dtype, key, first, count, out);
  }
  constexpr std::size_t kBatch = 1024;
  alignas(64) std::byte floats[kBatch * sizeof(float)];
  for (std::size_t done = 0; done < count; done += kBatch) {
    const std::size_t batch = std::min(kBatch, count - done);
    CKPT_DISPATCH(fill_native)(DType::float32, key, first + done, batch, floats);
    cast_elements(DType::float32, floats, dtype, out + done * item_size(dtype), batch);
  }
}

}  // namespace ckpt
#endif
