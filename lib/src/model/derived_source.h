#pragma once

#include <vector>

#include "ckpt/tensor.h"

namespace ckpt {

/// A source that can be made from others. Since each says which, the CRCs behind a tensor are found
/// from the tensor itself, whatever steps it has been through.
class DerivedSource : public Source {
 public:
  using Inputs = std::vector<const Source*>;

  virtual Inputs inputs() const = 0;
};

}  // namespace ckpt
