#pragma once

#include <set>
#include <string>
#include <vector>

#include "check/safety/exposure.h"
#include "ckpt/io.h"

namespace ckpt {

/// What the user trusts, and so what of a file's exposure is a finding.
class AllowList {
 public:
  explicit AllowList(std::vector<std::string> globs);

  std::vector<Finding> judge(const std::string& path, const Exposure& exposure);
  /// A warning for each pattern that has matched nothing so far.
  std::vector<Warning> unmatched() const;

 private:
  template <class Covers>
  bool any_covers(const Covers& covers);
  bool allows(const Global& global);
  bool allows_file(const std::string& path);
  void judge_globals(const std::string& path, const Exposure& exposure,
                     std::vector<Finding>& findings);

  std::vector<std::string> globs_;
  std::vector<bool> matched_;
  std::set<std::string> refused_;  // Some, to suggest.
};

}  // namespace ckpt
