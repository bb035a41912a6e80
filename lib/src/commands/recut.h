#pragma once

#include <set>
#include <string>

#include "ckpt/ranks.h"

namespace ckpt::commands {

Placement rules_that_match(const Checkpoint& checkpoint, const Placement& placement);

/// The rules for parts that are merged and cut again. The transforms in between may rename, so a
/// rule has to match on only one side.
class Recut {
 public:
  /// `placement` must outlive it.
  explicit Recut(const Placement& placement) : placement_(placement) {}

  /// For the merge, from any one of its parts.
  Placement rules_before(const Checkpoint& part);
  /// A rule that matches on neither side is among them, so that it is reported.
  Placement rules_after(const Checkpoint& result) const;
  /// If tensors that were parts have lost their rule, so that every rank would get all of them.
  std::vector<Warning> warnings_of_cut(const Checkpoint& result) const;

 private:
  const Placement& placement_;
  std::set<std::string> matched_;   // The rules' globs.
  std::set<std::string> replicas_;  // The tensors' names.
  std::uint64_t replica_elements_ = 0;
};

}  // namespace ckpt::commands
