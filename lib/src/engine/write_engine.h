#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "ckpt/runtime.h"
#include "engine/output_plan.h"
#include "storage/staging.h"

// Cuts files into aligned blocks, which workers fill, checksum and write.
// The bytes do not depend on the number of workers.
namespace ckpt {

/// Whether the store may take unchanged ranges straight from the input's files.
enum class Sharing { never, allowed };

/// Returns the bytes that were shared. A rank group divides the files among its ranks.
std::uint64_t write_files(const OutputPlan& plan, OutputFolder& output, const Runtime& runtime,
                          Sharing sharing = Sharing::never);

/// Given the blocks in order, one call at a time.
using StreamSink = std::function<void(std::span<const std::byte>)>;

/// `before_last_block` runs once every source has been read. If it throws, the stream is left
/// short, so that its reader cannot take it for whole.
void write_stream(const PlannedBytes& content, const StreamSink& sink, const Runtime& runtime,
                  const std::function<void()>& before_last_block);

}  // namespace ckpt
