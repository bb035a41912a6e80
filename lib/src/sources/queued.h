#pragma once

#include <atomic>
#include <tuple>
#include <vector>

#include "model/contents.h"

namespace ckpt {

/// A source that work on a queue of the caller's, such as a CUDA stream, may still be writing to.
class QueuedSource : public Source {
 public:
  QueuedSource();
  QueuedSource(const QueuedSource&) = delete;
  QueuedSource& operator=(const QueuedSource&) = delete;
  ~QueuedSource() override;

  /// Sources with equal queues need to be ordered only once.
  using Queue = std::tuple<const void*, int, const void*>;
  virtual Queue queue() const = 0;
  /// Makes later reads, from any thread, wait for the work that is on the calling thread's queue.
  virtual void order_reads() const = 0;

 protected:
  /// Whether an `OrderedReads` covers it. If not, a read has to wait for the queue by itself.
  bool is_ordered() const { return holders_ > 0; }

 private:
  friend class OrderedReads;

  mutable std::atomic<int> holders_ = 0;
};

/// Orders the reads of some tensors after the work that is queued for them now. Make it on the
/// caller's thread before workers start, since a queue's handle may mean another one on theirs.
/// Sources that an outer one covers already are not ordered again.
class OrderedReads {
 public:
  explicit OrderedReads(const Contents& contents);
  OrderedReads(const OrderedReads&) = delete;
  OrderedReads& operator=(const OrderedReads&) = delete;
  ~OrderedReads();

 private:
  std::vector<SourcePtr> storages_;  // They keep `held_` alive.
  std::vector<const QueuedSource*> held_;
};

}  // namespace ckpt
