#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/graph.h"

namespace ckpt {

/// Whole names, with `*` (which crosses dots) and `?` (one character).
bool glob_matches(std::string_view glob, std::string_view name);

/// Patterns from one flag, which remember whether they ever matched.
class GlobSet {
 public:
  explicit GlobSet(std::vector<std::string> globs);
  bool empty() const { return globs_.empty(); }
  bool matches(std::string_view name);
  std::vector<std::string> unmatched() const;

 private:
  std::vector<std::string> globs_;
  std::vector<bool> matched_;
};

/// For each of `named_tensors`, whether `glob` matches it or a container around it.
std::vector<bool> match_tensors(const Graph& graph, Value root, std::string_view glob);

/// "the nearest names are 'a', 'b'", for a message about `wanted`.
std::string nearest_names(const Graph& graph, Value root, std::string_view wanted);

}  // namespace ckpt
