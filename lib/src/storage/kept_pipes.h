#pragma once

#include <functional>
#include <map>
#include <string>

#include "ckpt/tensor.h"

namespace ckpt {

/// While it lives, this thread gets the same bytes each time it opens the `Location` of a pipe.
class KeptPipes {
 public:
  KeptPipes();
  KeptPipes(const KeptPipes&) = delete;
  KeptPipes& operator=(const KeptPipes&) = delete;
  ~KeptPipes();

  /// Null if there is none.
  static KeptPipes* current();
  SourcePtr open(const std::string& path, const std::function<SourcePtr()>& first_time);

 private:
  KeptPipes* outer_;
  std::map<std::string, SourcePtr> kept_;
};

}  // namespace ckpt
