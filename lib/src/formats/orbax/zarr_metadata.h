#pragma once

#include <string>
#include <string_view>

#include "ckpt/tensor.h"

namespace ckpt {

constexpr std::string_view kZarr2Metadata = ".zarray";
constexpr std::string_view kZarr3Metadata = "zarr.json";

/// How an array is cut up and stored, in either version of Zarr.
struct ZarrLayout {
  DType dtype = DType::float32;
  Shape shape;
  Shape stored_shape;  ///< Of the box that one key holds: a shard, or else a chunk.
  Shape chunk_shape;   ///< It divides `stored_shape`.
  bool sharded = false;
  bool zstd = false;
  bool has_fill_value = false;
  bool fills_with_zeros = true;
  bool keys_start_with_c = false;
  std::string separator = ".";

  /// Of the box at that place in the grid, below the array's name.
  std::string key_of(const Shape& index) const;
};

/// From the text of a `.zarray` or a `zarr.json`. Refuses what Orbax never writes, by its name.
ZarrLayout parse_zarr_metadata(std::string_view text);

}  // namespace ckpt
