#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "model/graph.h"

namespace ckpt {

/// Whole names, with `*` (which crosses dots) and `?` (one character).
bool glob_matches(std::string_view glob, std::string_view name);

/// Patterns from one flag, which remember whether they ever matched. A name is tried only against
/// those whose text it shares, so thousands of patterns cost little more than a few.
class GlobSet {
 public:
  explicit GlobSet(std::vector<std::string> globs);
  GlobSet(const GlobSet&) = delete;
  GlobSet& operator=(const GlobSet&) = delete;

  bool empty() const { return globs_.empty(); }
  bool matches(std::string_view name);
  /// Adds the positions of the patterns that match to `found`.
  void find_matches(std::string_view name, std::vector<std::size_t>& found);
  std::vector<std::string> unmatched() const;

 private:
  void index(std::size_t position);

  std::vector<std::string> globs_;
  std::vector<bool> matched_;
  std::vector<std::size_t> always_tried_;
  /// Each other pattern, under one piece of its text that a matching name must have.
  std::unordered_map<std::string_view, std::vector<std::size_t>> by_piece_;
  std::set<std::size_t> piece_sizes_;
};

/// Calls `visit` with the position of each of `named_tensors`, and that of each pattern which
/// matches it or a container around it, both in order.
void for_each_match(const Graph& graph, Value root, std::vector<std::string> globs,
                    const std::function<void(std::size_t tensor, std::size_t glob)>& visit);

/// "the nearest names are 'a', 'b'", for a message about `wanted`.
std::string nearest_names(const Graph& graph, Value root, std::string_view wanted);

}  // namespace ckpt
