#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "model/graph.h"

namespace ckpt {

/// A position in a list, or a key of a dict.
using PathKey = std::variant<std::int64_t, std::string>;
using KeyPath = std::vector<PathKey>;

/// `path` is a tuple of keys and indexes in `metadata`. Without one, `name` is the one key.
KeyPath key_path_of(const Graph& metadata, Value path, std::string_view name);

/// Rebuilds containers from the paths of their leaves.
class Nest {
 public:
  explicit Nest(Graph& graph) : graph_(graph), nodes_(1) {}

  void add(const KeyPath& keys, Value leaf);
  void add(const Graph& metadata, Value path, std::string_view name, Value leaf) {
    add(key_path_of(metadata, path, name), leaf);
  }
  Value finish() { return build(0); }

 private:
  struct Node {
    Value leaf = kAbsent;
    std::vector<std::pair<PathKey, std::size_t>> children;
  };

  Value build(std::size_t node);

  Graph& graph_;
  std::vector<Node> nodes_;
  std::map<std::pair<std::size_t, PathKey>, std::size_t> child_of_;
};

}  // namespace ckpt
