#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "ckpt/runtime.h"
#include "ckpt/transform.h"

// Bringing tensors into a program's own memory. A tensor's data is its `dense_bytes`.
namespace ckpt {

struct DataRead {
  SourcePtr data;
  std::uint64_t offset = 0;
  std::span<std::byte> out;
  std::string name = {};  ///< For errors.
};

/// Shares these reads among the workers, which is faster than making them one after the other.
/// It reports no CRC that is wrong: call `check_data` afterwards.
void read_data(std::span<const DataRead> reads, const Runtime& runtime = {});

/// What to do about a CRC that covers more than has been read.
enum class Unread { read, skip };

/// Throws if a CRC behind `data` is wrong. Nothing that has been read is read again.
void check_data(const SourcePtr& data, Unread unread = Unread::read, const Runtime& runtime = {});

/// Maps files copy-on-write, each once. No CRC is checked, and the process gets SIGBUS if it
/// touches a part that has since been cut off its file.
class FileMapper {
 public:
  /// The bytes of `data`, which stay mapped as long as the result lives. Null unless they are one
  /// range of a local file, at a multiple of `alignment`.
  std::shared_ptr<std::byte> map(const Source& data, std::size_t alignment);

 private:
  struct File {
    std::shared_ptr<std::byte> start;
    std::uint64_t size = 0;
  };
  std::map<std::pair<std::uint64_t, std::uint64_t>, File> files_;  // By device and inode.
};

/// The tensor in another dtype of its family, as `Transforms::casts` would make it.
Tensor cast_within_family(const Tensor& tensor, DType to, const std::string& name,
                          bool allow_overflow = false);

/// Applies the preset, the transposes and the casts of `transforms`, and nothing else of it.
/// `model` guides the preset as `Transforms::like` would, but the result need not be like it.
void port_to(Checkpoint& checkpoint, const Checkpoint& model, const Transforms& transforms);

}  // namespace ckpt
