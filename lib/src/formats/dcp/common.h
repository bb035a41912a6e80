#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "formats/common/input.h"

namespace ckpt {

/// The folder that was named, or the one around the metadata file that was.
const Folder& dcp_folder(const Input& input);

/// An attribute of a pickled dataclass; `kAbsent` if it has none or that is None.
Value field_of(const Graph& graph, Value object, std::string_view name);

/// Reads a metadata pickle, and passes on to `contents` what Python would import for it beyond
/// the classes of `own_packages`.
Contents read_dcp_metadata(const Folder& folder, const std::string& name,
                           std::initializer_list<std::string_view> own_packages,
                           Contents& contents);

/// For `Abilities`: the metadata has each name as a Python string.
std::string_view dcp_name_problem(std::string_view name);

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
