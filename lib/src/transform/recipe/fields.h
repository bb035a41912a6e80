#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codecs/json.h"

namespace ckpt {

/// The entries of one JSON object that a person typed. What is wrong with one is a usage error.
class Fields {
 public:
  /// `line` follows the entry that is being looked at, so that an error can say where it is.
  Fields(const Graph& graph, const JsonLines& lines, Value object, std::size_t& line);

  std::vector<std::string> keys() const;
  /// Refuses any other key, and one that is repeated. `owner` is what has them: "a recipe".
  void allow_only(const std::vector<std::string>& allowed, std::string_view owner) const;
  bool has(std::string_view key) const { return graph_.find(object_, key) != kAbsent; }

  // These refuse a missing key.
  Value value(std::string_view key) const;
  std::string text(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  bool flag(std::string_view key) const;
  double number(std::string_view key) const;
  std::int64_t integer(std::string_view key, std::optional<std::int64_t> least = {}) const;
  Shape integers(std::string_view key, std::optional<std::int64_t> least = {}) const;

  /// ""axis" must be WANTED, not 1.5"
  [[noreturn]] void refuse(std::string_view key, std::string_view wanted) const;

 private:
  bool is_integer(Value value, std::optional<std::int64_t> least) const;

  const Graph& graph_;
  const JsonLines& lines_;
  Value object_;
  std::size_t& line_;
};

}  // namespace ckpt
