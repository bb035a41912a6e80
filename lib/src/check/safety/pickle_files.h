#pragma once

#include <cstdint>
#include <functional>

#include "check/safety/exposure.h"

// Pickles that follow each other in a file, perhaps between the raw data of NumPy or torch.
namespace ckpt {

/// Whether bytes are known to be meant as a pickle. If not, they only count as one where Python
/// would get somewhere with them, since text and raw data often start with a few valid opcodes.
enum class Intent { unknown, checkpoint, pickle };

/// Is given the bytes that a pickle hands to another loader.
using StreamScan = std::function<void(const SourcePtr&)>;

/// Adds the globals of those from `at` on. Throws if it cannot follow one.
void add_pickles(const SourcePtr& file, std::uint64_t at, Intent intent, PickleRole role,
                 const StreamScan& scan_stream, Exposure& exposure);

}  // namespace ckpt
