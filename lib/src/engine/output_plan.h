#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/tensor.h"
#include "storage/sharing.h"

namespace ckpt {

/// The bytes of an output file, described rather than held: literal bytes, lazy sources, and
/// CRCs of earlier ranges that are filled in while the file is written.
class PlannedBytes {
 public:
  struct ChecksumField {
    std::uint64_t offset = 0;
    std::size_t range = 0;
  };

  PlannedBytes() = default;
  explicit PlannedBytes(std::string_view bytes) { append(bytes); }
  explicit PlannedBytes(SourcePtr source) { append(std::move(source)); }

  void append(std::string_view bytes);
  void append(SourcePtr source);
  /// With its checksums.
  void append(const PlannedBytes& other);

  template <class T>
  void append_number(T number) {
    append(std::string_view(reinterpret_cast<const char*>(&number), sizeof number));
  }

  /// Asks for the CRC-32 of everything from `begin` to the present end, and returns its number.
  std::size_t checksum_since(std::uint64_t begin);
  /// Four bytes that will hold that CRC.
  void append_checksum(std::size_t range);

  /// Frees all but the size, once the file is written.
  void keep_only_size();

  std::uint64_t size() const { return size_; }
  /// Checksum fields come out as zeros.
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  std::vector<const Source*> sources() const;
  /// As `UnchangedRanges` lists them. Sources that follow each other in one file make one range.
  std::vector<UnchangedRange> unchanged_ranges(ByteRange within, Certainty certainty) const;
  /// The padding to put at `offset` of a file, before these bytes, so that most of them can be
  /// cloned. It is a multiple of `step`, which divides a block. It depends on where the data lies
  /// in its files, but not on where those are, so a conversion gives the same bytes anywhere.
  std::uint64_t padding_to_line_up(std::uint64_t offset, std::uint64_t step) const;
  const std::vector<ByteRange>& checksum_ranges() const { return checksum_ranges_; }
  const std::vector<ChecksumField>& checksum_fields() const { return checksum_fields_; }

 private:
  struct Segment {
    std::uint64_t end = 0;
    std::size_t literal_offset = 0;
    SourcePtr source;  // Null for literal bytes.
  };

  std::uint64_t size_ = 0;
  std::string literals_;
  std::vector<Segment> segments_;
  std::vector<ByteRange> checksum_ranges_;
  std::vector<ChecksumField> checksum_fields_;
};

struct PlannedFile {
  std::string path;  ///< Relative.
  PlannedBytes bytes;
};

/// The last file is the one that makes the others a checkpoint, so it is finished last.
using OutputPlan = std::vector<PlannedFile>;

}  // namespace ckpt
