#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "sources/inflated.h"

// Files that are compressed as a whole.
namespace ckpt {

enum class Compression { gzip, zlib, zstd };

std::string_view name_of(Compression compression);

/// By a file's first few hundred bytes. Unset if it is none of these.
std::optional<Compression> compression_of(std::string_view head);

/// "model.pt" for "model.pt.gz", and "model.tar" for "model.tgz".
std::string without_compression_suffix(std::string_view name);

struct Decompressed {
  SourcePtr content;
  std::uint64_t unread_bytes = 0;  ///< After the last stream, unless they are all zeros.
};

/// Unpacks one file and those inside it, on one thread. All layers share one limit, so that nesting
/// does not multiply it.
class Unpacker {
 public:
  explicit Unpacker(std::uint64_t file_size);

  /// Into a temporary file, now. Checks the checksums that the stream has.
  Decompressed decompress(const SourcePtr& file, Compression compression);
  /// Counts bytes that the file does not hold as such: those of a deflated member, or of a link.
  void count(std::uint64_t bytes);

 private:
  template <class Inflater>
  Decompressed inflate_all(const Source& file, Inflater inflater);

  std::uint64_t limit_;
  std::uint64_t used_ = 0;
  std::shared_ptr<InflationSpool> inflated_;
};

/// The most bytes that the source takes in its file: less than its size if it lies in a compressed
/// one. Limits on what is parsed into memory go by this.
std::uint64_t size_in_file(const Source& source);

}  // namespace ckpt
