#pragma once

#include <functional>
#include <span>

#include "runtime/workers.h"
#include "storage/remote/reading/foretelling.h"

// Reading much data from sources that are remote. Each worker has a request or more in flight.

namespace ckpt {

bool any_reads_remotely(const std::vector<const Source*>& sources);

/// With enough workers for that, unless the user chose their number.
Runtime for_remote_reads(Runtime runtime);

/// The size of each worker's block in a job that writes what it reads remotely.
std::size_t remote_block_size(const Runtime& runtime);

struct SourceRead {
  const Source* source = nullptr;
  std::uint64_t offset = 0;
  std::span<std::byte> out;
};

/// Makes these reads in the order of their files, with few requests.
void read_together(std::span<const SourceRead> reads);

using TaskForetelling = std::function<void(std::size_t index, RemoteRanges& ranges)>;

/// Like `parallel_for`, but tasks whose bytes lie together go to one worker, who fetches those at
/// once. Tasks start roughly in order.
void parallel_reads(const Runtime& runtime, std::size_t count, const TaskForetelling& reads_of,
                    const std::function<void(std::size_t index, unsigned worker)>& task);

}  // namespace ckpt
