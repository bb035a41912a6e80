#pragma once

#include <memory>

#include "storage/location.h"

namespace ckpt::test {

/// While it lives, paths below "memory://store" are kept in memory. Like an object store, it has no
/// real folders, and wants blocks of one size.
class MemoryStore {
 public:
  static constexpr std::size_t kBlockSize = 8192;

  MemoryStore();

  static std::string root() { return "memory://store"; }

 private:
  ExtraScheme scheme_;
};

}  // namespace ckpt::test
