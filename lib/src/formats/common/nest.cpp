#include "formats/common/nest.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "model/expect.h"

namespace ckpt {

KeyPath key_path_of(const Graph& metadata, Value path, std::string_view name) {
  KeyPath keys;
  if (path == kAbsent) keys.emplace_back(std::string(name));
  for (const Value key : path == kAbsent ? std::span<const Value>()
                                         : expect_sequence(metadata, path, "its path", 1)) {
    keys.push_back(metadata.is(key, Kind::string)
                       ? PathKey(std::string(metadata.text(key)))
                       : PathKey(expect_integer(metadata, key, "a part of its path")));
  }
  return keys;
}

void Nest::add(const KeyPath& keys, Value leaf) {
  if (keys.size() >= limits::kNesting)
    fail(ErrorKind::limit, "values are nested more than {} levels deep", limits::kNesting);
  std::size_t node = 0;
  for (const PathKey& key : keys) {
    if (nodes_[node].leaf != kAbsent) break;
    const auto [child, is_new] = child_of_.try_emplace({node, key}, nodes_.size());
    if (is_new) {
      nodes_[node].children.emplace_back(key, nodes_.size());
      nodes_.emplace_back();
    }
    node = child->second;
  }
  if (nodes_[node].leaf != kAbsent || !nodes_[node].children.empty())
    fail_damaged("its path clashes with another value's");
  nodes_[node].leaf = leaf;
}

// Indexes with holes become keys, so that every value keeps its name.
Value Nest::build(std::size_t node) {
  if (nodes_[node].leaf != kAbsent) return nodes_[node].leaf;
  auto& children = nodes_[node].children;
  const bool is_list =
      !children.empty() && std::all_of(children.begin(), children.end(), [&](const auto& child) {
        const auto* index = std::get_if<std::int64_t>(&child.first);
        return index != nullptr && static_cast<std::uint64_t>(*index) < children.size();
      });
  if (is_list) std::sort(children.begin(), children.end());
  const Value container = graph_.add_container(is_list ? Kind::list : Kind::dict);
  for (const auto& [key, child] : children) {
    if (const auto* text = std::get_if<std::string>(&key)) {
      graph_.append(container, graph_.add_text(*text));
    } else if (!is_list) {
      graph_.append(container, graph_.add_integer(std::get<std::int64_t>(key)));
    }
    graph_.append(container, build(child));
  }
  return container;
}

}  // namespace ckpt
