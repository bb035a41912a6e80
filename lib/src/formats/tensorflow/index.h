#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ckpt/tensor.h"

// The `.index` file of a TensorFlow checkpoint, which TensorFlow calls a tensor bundle.

namespace ckpt {

/// A box of a partitioned variable.
struct BundleSlice {
  std::string key;  ///< Of the entry that has its data.
  Shape offset;
  Shape shape;
};

struct BundleEntry {
  int dtype = 0;  ///< TensorFlow's number.
  Shape shape;
  std::size_t shard = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint32_t crc = 0;
  std::vector<BundleSlice> slices;  ///< If it has any, it has no data of its own.
};

struct BundleIndex {
  std::size_t shard_count = 0;
  std::map<std::string, BundleEntry, std::less<>> entries;
};

BundleIndex read_bundle_index(const Source& file);

inline bool is_slice_key(std::string_view key) {
  return key.starts_with('\0');
}

/// The name of the value under `key`, in a bundle of objects or a plain one.
std::string name_of_bundle_key(std::string_view key, bool is_object_graph);

}  // namespace ckpt
