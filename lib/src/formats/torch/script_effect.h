#pragma once

#include <re2/re2.h>

#include <string>

#include "model/facts/digest.h"

namespace ckpt {

/// Digests what TorchScript code does: its calls in order, its literals, and in code without
/// branches, which value goes where. Saving a loaded model again keeps those, but may name and
/// place the temporaries anew.
class ScriptEffect {
 public:
  ScriptEffect();

  /// Of a class or function.
  Digest of(const std::string& text) const;

 private:
  Digest of_calls(const std::string& text) const;
  Digest of_results(const std::string& text) const;

  RE2 dotted_token_;
  RE2 token_;
  RE2 branch_;
};

}  // namespace ckpt
