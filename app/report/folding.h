#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace ckpt::app {

/// Some names of a group, written as one that stands for no others: "layers.{0..23}.weight".
struct FoldedName {
  std::string text;
  std::uint64_t members = 0;
  bool has_first = false;  ///< Whether the name that began the group is among them.
};

/// Groups names that differ only in their numbers, such as the same weight of every layer.
class NameGroups {
 public:
  /// Only names of equal `likeness` fold together. Returns the group; they are numbered in order.
  std::size_t add(std::string_view name, std::string_view likeness);
  bool has_group_for(std::string_view name, std::string_view likeness) const;

  /// Usually one; more if not every combination of the numbers is there.
  std::vector<FoldedName> names(std::size_t group) const;

 private:
  struct Group {
    std::vector<std::string> texts;      // Those around the numbers.
    std::vector<std::uint64_t> numbers;  // Of each member in turn.
    std::size_t members = 0;
  };

  std::unordered_map<std::string, std::size_t> by_pattern_;
  std::vector<Group> groups_;
};

}  // namespace ckpt::app
