#pragma once

#include <functional>
#include <map>

#include "formats/keras/hdf5/module/raw_file.h"

namespace ckpt::hdf5 {

/// Reads the strings of attributes and datasets. Those of variable length lie in heaps, which have
/// no checksum, and whose sizes HDF5 does not check. So HDF5 gives only the references to them.
class StringReader {
 public:
  /// Reads all elements as that type.
  using Read = std::function<herr_t(hid_t type, void* out)>;

  explicit StringReader(const RawFile& file)
      : file_(file), bytes_left_(4 * file.size() + (16 << 20)) {}

  Strings read(hid_t type, std::uint64_t count, const Read& read_as);

 private:
  void spend(std::uint64_t count, std::uint64_t width);
  std::string_view follow(Fields reference);

  const RawFile& file_;
  std::uint64_t bytes_left_;
  // The last heap that was needed.
  std::uint64_t heap_address_ = 0;
  std::string heap_;
  std::map<std::uint64_t, std::string_view> heap_items_;
};

}  // namespace ckpt::hdf5
