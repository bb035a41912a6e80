#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "engine/block_filler.h"
#include "storage/staging.h"

namespace ckpt {

/// One file being written. Whoever has a block first creates it; whoever is done last closes it.
class OutputFile {
 public:
  struct Way {
    std::size_t block_size = 0;
    bool in_order = false;
    bool may_share = false;
  };

  struct Done {
    std::uint64_t bytes = 0;
    std::uint64_t shared = 0;  ///< Of those.
  };

  OutputFile(const PlannedFile& planned, OutputFolder& output, const Way& way);

  /// From any thread.
  Done write_block(std::uint64_t index, std::byte* buffer);

 private:
  std::optional<std::uint64_t> fill_and_write(std::uint64_t index, std::span<std::byte> block);
  FileWriter& writer();

  const PlannedFile& planned_;
  OutputFolder& output_;
  Way way_;
  BlockFiller filler_;
  std::atomic<std::uint64_t> blocks_left_;
  std::mutex mutex_;
  std::unique_ptr<FileWriter> writer_;
};

}  // namespace ckpt
