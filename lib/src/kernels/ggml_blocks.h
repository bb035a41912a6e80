#pragma once

#include <cstddef>
#include <cstdint>

namespace ckpt {

/// The kinds of ggml's blocks that can be turned into numbers.
enum class BlockCoding : std::uint8_t {
  none,
  q4_0,
  q4_1,
  q5_0,
  q5_1,
  q8_0,
  q2_k,
  q3_k,
  q4_k,
  q5_k,
  q6_k,
  iq4_nl,
  iq4_xs,
  mxfp4,
};

/// The elements of `count` blocks as float32, with the bits that ggml gives. Any alignment will do.
void decode_blocks(BlockCoding coding, const std::byte* blocks, std::size_t count, std::byte* out);

}  // namespace ckpt
