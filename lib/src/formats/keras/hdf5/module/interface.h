#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/error.h"
#include "ckpt/tensor.h"

// What the library asks of the module around HDF5. The module links to nothing else of ours, and
// keeps no file open between calls.

namespace ckpt::hdf5 {

constexpr std::string_view kMagic = "\x89HDF\r\n\x1a\n";

struct Failure {
  ErrorKind kind = ErrorKind::damaged;
  std::string cause;      ///< May hold text from the file.
  std::string path = {};  ///< Of the group or dataset; may be empty.
  ErrorCode code = ErrorCode::none;
};

using Strings = std::vector<std::string>;
using Consumer = std::function<void(std::span<const std::byte>)>;

struct Dataset {
  Shape shape;
  std::optional<DType> dtype;  ///< Unset for strings.
  bool is_big_endian = false;
  bool is_opaque = false;  ///< Two bytes of no stated meaning, given as bfloat16.
  Strings strings;
  /// Where its bytes lie, if that is a plain range of the file.
  std::optional<std::uint64_t> offset;
  Shape chunk;  ///< Otherwise the shape of the pieces that HDF5 reads in one go.
};

/// A group or a dataset.
struct Object {
  std::string path;            ///< "a/b", and empty for the root.
  std::uint64_t identity = 0;  ///< The same for each path to one dataset.
  /// Only those that were asked for have values.
  std::map<std::string, Strings> attributes;
  std::optional<Dataset> dataset;
};

/// What to list.
struct Wanted {
  Strings attributes;  ///< The values of those attributes of strings whose names start so.
  bool just_root = false;
};

struct Listing {
  std::vector<Object> objects;  ///< The root comes first, and each group before its members.
  std::uint64_t begin = 0;      ///< Of the bytes that belong to the file.
  std::uint64_t end = 0;
};

/// Any thread may call these. They pass on what reading `file` throws.
class Library {
 public:
  virtual std::optional<Failure> list(const Source& file, const Wanted& wanted,
                                      Listing& listing) const = 0;
  /// Hands `take` a box of a dataset that `list` gave, in the file's byte order. Calls take turns,
  /// so only one box is ever in memory.
  virtual std::optional<Failure> read(const Source& file, const std::string& path,
                                      const Shape& offset, const Shape& shape,
                                      const Consumer& take) const = 0;

 protected:
  ~Library() = default;
};

constexpr const char* kOpenLibrary = "ckpt_open_hdf5_1";

}  // namespace ckpt::hdf5

extern "C" const ckpt::hdf5::Library* ckpt_open_hdf5_1();
