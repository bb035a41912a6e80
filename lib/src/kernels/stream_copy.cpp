#include "kernels/stream_copy.h"

#include <algorithm>
#include <cstdint>

#include "kernels/dispatch.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/stream_copy.cpp"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ckpt::HWY_NAMESPACE {

// `to` is aligned to 64 bytes, and `size` a multiple of that.
void stream_lines(const std::uint8_t* from, std::uint8_t* to, std::size_t size) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::CappedTag<std::uint8_t, 64> d;
  for (std::size_t at = 0; at < size; at += hn::Lanes(d))
    hn::Stream(hn::LoadU(d, from + at), d, to + at);
  hwy::FlushStream();
}

}  // namespace ckpt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckpt {

void stream_copy(const std::byte* from, std::span<std::byte> to) {
  constexpr std::size_t kLine = 64;
  const std::size_t head =
      std::min(-reinterpret_cast<std::uintptr_t>(to.data()) % kLine, to.size());
  const std::size_t tail = head + (to.size() - head) / kLine * kLine;
  std::copy_n(from, head, to.data());
  CKPT_DISPATCH(stream_lines)
  (reinterpret_cast<const std::uint8_t*>(from + head),
   reinterpret_cast<std::uint8_t*>(to.data() + head), tail - head);
  std::copy_n(from + tail, to.size() - tail, to.data() + tail);
}

}  // namespace ckpt
#endif
