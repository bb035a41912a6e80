#pragma once

#include "storage/remote/commit/objects.h"

namespace ckpt {

struct ObjectCopy {
  ObjectInfo from;
  std::string to;
};

/// Copies within a bucket, many parts at once.
struct Copier {
  const Home& home;
  std::string writer;
  const Runtime& runtime;
  Lease* lease = nullptr;  ///< If set, an object appears only while this is held.
  Condition condition = {};

  /// Throws that the target exists if the condition does not hold.
  void copy(const std::vector<ObjectCopy>& copies) const;
};

}  // namespace ckpt
