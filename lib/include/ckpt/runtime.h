#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string_view>

namespace ckpt {

/// The library's version, as "MAJOR.MINOR.PATCH".
std::string_view version();

/// A process's place among those of one job.
struct World {
  unsigned rank = 0;
  unsigned size = 1;
};

class RankGroup;
using Crew = RankGroup;

/// How long work is run. No result depends on it.
struct Runtime {
  /// Worker threads; 0 suits the machine. At most 32 are used, to keep the memory bound.
  unsigned threads = 0;
  /// Told how many bytes of a phase are done. Called from workers, one call at a time.
  std::function<void(std::string_view phase, std::uint64_t done, std::uint64_t total)> progress =
      {};
  /// Once this is true, work stops, cleans up and throws. A signal handler may set it.
  const std::atomic<bool>* cancelled = nullptr;
  /// Lets checks and transposes map files instead of reading them, which can halve their time. So
  /// that a file which shrinks is still just an error, this installs a handler of SIGBUS for the
  /// process.
  bool map_files = false;
  /// The processes that share the work. Only `MpiJob::sharing` sets it.
  RankGroup* crew = nullptr;
};

}  // namespace ckpt
