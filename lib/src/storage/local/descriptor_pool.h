#pragma once

#include <memory>

#include "storage/local/descriptor.h"

namespace ckpt {

using SharedDescriptor = std::shared_ptr<const Descriptor>;

/// The descriptor of an input file. It is held for good while input files have less than their
/// share of the process's limit. Past that, only the most recently opened stay open.
class PooledDescriptor {
 public:
  /// `position` counts the files of its checkpoint. Room is kept for the first few of each.
  PooledDescriptor(Descriptor opened, std::size_t position);
  PooledDescriptor(const PooledDescriptor&) = delete;
  PooledDescriptor& operator=(const PooledDescriptor&) = delete;
  ~PooledDescriptor();

  /// Null if it has been closed.
  SharedDescriptor get() const;
  SharedDescriptor renew(Descriptor reopened);

 private:
  SharedDescriptor held_;
  std::weak_ptr<const Descriptor> lent_;  // Guarded by the pool's mutex.
};

}  // namespace ckpt
