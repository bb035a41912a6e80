#pragma once

#include <memory>

#include "storage/remote/reading/foretelling.h"

namespace ckpt {

/// Reading on over a gap of this size takes about as long as one more request.
constexpr std::uint64_t kRequestCostBytes = std::uint64_t{512} << 10;

/// What this thread is about to read. While it lives, a small read inside those ranges fetches
/// megabytes of them, and nothing beyond, which is another worker's.
class ReadPlan {
 public:
  /// Whether other workers fetch at the same time. One that is alone splits its requests.
  enum class Company { workers, alone };

  /// It has no effect if they are only a few bytes: reading ahead then serves the next task too.
  explicit ReadPlan(RemoteRanges ranges, Company company = Company::workers);
  ReadPlan(const Source& source, ByteRange range, Company company = Company::workers);
  ReadPlan(const ReadPlan&) = delete;
  ReadPlan& operator=(const ReadPlan&) = delete;
  ~ReadPlan();

  /// Fills `out` through the cache, by this thread's plan or else by a guess.
  static void read(CachedObject& object, std::uint64_t offset, std::span<std::byte> out);

 private:
  class Stretches;

  static thread_local Stretches* innermost_;

  std::unique_ptr<Stretches> stretches_;
  Stretches* outer_;
};

}  // namespace ckpt
