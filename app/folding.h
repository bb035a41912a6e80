#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace ckpt::app {

/// Groups names that differ only in their numbers, such as the same weight of every layer.
class NameFolder {
 public:
  /// Only names of equal `likeness` fold together. Returns the group; they are numbered in order.
  std::size_t add(std::string_view name, std::string_view likeness);
  bool has_group_for(std::string_view name, std::string_view likeness) const;

  std::uint64_t members(std::size_t group) const { return groups_[group].members; }
  /// "layers.{0..23}.weight"
  std::string name(std::size_t group) const;

 private:
  struct Number {
    std::string before;  // The text that leads up to it.
    std::string lowest;
    std::string highest;
  };
  struct Group {
    std::vector<Number> numbers;
    std::string tail;
    std::uint64_t members = 0;
  };

  std::unordered_map<std::string, std::size_t> by_pattern_;
  std::vector<Group> groups_;
};

}  // namespace ckpt::app
