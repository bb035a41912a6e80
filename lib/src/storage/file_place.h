#pragma once

#include <memory>
#include <optional>
#include <span>

#include "model/derived_source.h"
#include "storage/local/descriptor.h"

namespace ckpt {

/// Where bytes lie in an open file.
struct FilePlace {
  std::shared_ptr<const Descriptor> file;
  std::uint64_t offset = 0;
};

/// A source that may be a plain range of a file, and so can be mapped or read directly.
class PlacedSource : public DerivedSource {
 public:
  /// Unset if it is not.
  virtual std::optional<FilePlace> place_of(std::uint64_t offset) const = 0;
  /// Told of what was taken from the file in place of `read`.
  virtual void note_seen(std::uint64_t /*offset*/, std::span<const std::byte> /*data*/) const {}
};

std::optional<FilePlace> place_of(const Source& source, std::uint64_t offset);
void note_seen(const Source& source, std::uint64_t offset, std::span<const std::byte> data);

}  // namespace ckpt
