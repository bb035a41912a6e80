#pragma once

#include <memory>
#include <optional>
#include <span>

#include "model/derived_source.h"
#include "storage/local/descriptor.h"

// Which sources are plain ranges of a file, and so can be mapped, read directly or cloned.

namespace ckpt {

class CachedObject;

/// All the bytes of an input, wherever it lives.
class WholeFile : public Source {
 public:
  /// Null unless it is a local file with a name.
  virtual std::shared_ptr<const Descriptor> descriptor() const { return nullptr; }
  /// Null unless it is read from a remote store.
  virtual const CachedObject* object() const { return nullptr; }
};

/// Where the first byte of a source lies. It lasts as long as that source.
struct Origin {
  const WholeFile* file = nullptr;
  std::uint64_t offset = 0;
};

/// Being sure of a place in a remote file can take a request.
enum class Certainty { likely, sure };

/// A source that may be a plain range of a file.
class PlacedSource : public DerivedSource {
 public:
  /// Unset if it is not.
  virtual std::optional<Origin> origin(Certainty certainty) const = 0;
  /// Told of what was taken from the file in place of `read`.
  virtual void note_seen(std::uint64_t /*offset*/, std::span<const std::byte> /*data*/) const {}
};

/// Of the byte at `offset`.
std::optional<Origin> origin_of(const Source& source, std::uint64_t offset, Certainty certainty);
void note_seen(const Source& source, std::uint64_t offset, std::span<const std::byte> data);

/// Where bytes lie in an open local file.
struct FilePlace {
  std::shared_ptr<const Descriptor> file;
  std::uint64_t offset = 0;
};

std::optional<FilePlace> place_of(const Source& source, std::uint64_t offset);

}  // namespace ckpt
