#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/output_plan.h"

namespace ckpt {

/// Works out a file's CRCs from blocks that are filled in parallel, and writes them into it.
class BlockChecksums {
 public:
  struct PartialCrc {
    std::size_t range = 0;
    std::uint32_t crc = 0;
    std::uint64_t size = 0;
  };

  explicit BlockChecksums(const PlannedBytes& content);

  /// The slow part. Any block, from any thread.
  std::vector<PartialCrc> measure(std::uint64_t offset, std::span<const std::byte> block) const;
  /// Each block in turn. A field always lies after its range, so its CRC is complete by then.
  void fill_in(std::uint64_t offset, std::span<std::byte> block,
               const std::vector<PartialCrc>& pieces);

 private:
  const PlannedBytes& content_;
  std::vector<std::uint32_t> crcs_;
};

}  // namespace ckpt
