#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "formats/keras/hdf5/module/handle.h"

// The few parts of the file that the module reads without HDF5.

namespace ckpt::hdf5 {

inline void require_intact(bool is_intact, const char* part) {
  if (!is_intact) refuse(std::string("an HDF5 ") + part + " is malformed", ErrorKind::damaged);
}

/// The bytes of one part, which are taken from the front.
class Fields {
 public:
  Fields(std::string_view bytes, const char* part) : rest_(bytes), part_(part) {}

  std::size_t size() const { return rest_.size(); }
  void require(bool is_intact) const { require_intact(is_intact, part_); }

  std::string_view take(std::uint64_t count) {
    require(count <= rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  template <class T>
  std::uint64_t number() {
    return load<T>(take(sizeof(T)).data());
  }
  /// A name, its NUL, and padding to a multiple of `unit`.
  void skip_name(std::uint64_t unit) {
    require(rest_.find('\0') != std::string_view::npos);
    take(round_up(rest_.find('\0') + 1, unit));
  }

 private:
  std::string_view rest_;
  const char* part_;
};

/// Of a header, a heap or a string.
constexpr std::uint64_t kLargestPart = 64 << 20;

/// A string of variable length is stored as its length, a heap's address and a number in that.
constexpr std::uint64_t kReferenceBytes = 16;

class RawFile {
 public:
  /// Reads the superblock.
  explicit RawFile(const Source& source);

  /// Where the superblock is.
  std::uint64_t base() const { return base_; }
  std::uint64_t size() const { return source_.size() - base_; }
  /// The address of the root group's header.
  std::uint64_t root() const { return root_; }
  /// For what is not tensor data.
  std::string read(std::uint64_t address, std::uint64_t count, const char* part) const;

 private:
  const Source& source_;
  std::uint64_t base_ = 0;  // Addresses count from the superblock.
  std::uint64_t root_ = 0;
};

}  // namespace ckpt::hdf5
