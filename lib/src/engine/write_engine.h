#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "ckpt/runtime.h"
#include "engine/output_plan.h"

// Cuts files into aligned blocks, which workers fill, checksum and write.
// The bytes do not depend on the number of workers.
namespace ckpt {

struct WriteTarget {
  std::string folder;  ///< Exists, and holds none of the files.
  std::string shown;   ///< What to call that folder in messages.
  bool flush = true;   ///< The files and the folders that hold them are durable on return.
};

/// A rank group divides the files among its ranks.
void write_files(const OutputPlan& plan, const WriteTarget& target, const Runtime& runtime);

/// Given the blocks in order, one call at a time.
using StreamSink = std::function<void(std::span<const std::byte>)>;

/// `before_last_block` runs once every source has been read. If it throws, the stream is left
/// short, so that its reader cannot take it for whole.
void write_stream(const PlannedBytes& content, const StreamSink& sink, const Runtime& runtime,
                  const std::function<void()>& before_last_block);

StreamSink standard_output_sink(const Runtime& runtime);

}  // namespace ckpt
