#pragma once

#include <functional>
#include <memory>
#include <string>

#include "storage/remote/bucket.h"

namespace ckpt {

/// A lock in a bucket: a small object that a thread renews. Another process takes it over once it
/// has gone unrenewed for ten seconds, or at once if its holder was on this machine and has died.
class Lease {
 public:
  /// Waits for a live holder, and throws if the job is cancelled meanwhile.
  static std::unique_ptr<Lease> take(BucketPtr bucket, std::string key);
  /// Null if it has a live holder.
  static std::unique_ptr<Lease> try_take(BucketPtr bucket, std::string key);

  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  /// Gives it up, even in a job that is cancelled.
  ~Lease();

  /// Call it right before each request that only the holder may make. Throws an I/O error if
  /// another process has taken over.
  void require_held();
  /// Makes such requests, and requires the lease before them and before each of their retries.
  void guard(const std::function<void()>& requests);

 private:
  struct State;

  explicit Lease(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace ckpt
