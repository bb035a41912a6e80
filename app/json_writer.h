#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ckpt/text.h"
#include "terminal.h"

namespace ckpt::app {

/// One JSON object on one line, built from members.
class JsonObject {
 public:
  JsonObject& raw(std::string_view key, std::string_view json);
  JsonObject& text(std::string_view key, std::string_view value);
  JsonObject& count(std::string_view key, std::uint64_t value) {
    return raw(key, std::to_string(value));
  }
  JsonObject& number(std::string_view key, double value) { return raw(key, json_number(value)); }
  JsonObject& flag(std::string_view key, bool value) { return raw(key, value ? "true" : "false"); }

  const std::string& members() const { return members_; }
  std::string str() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

template <class List, class ToJson>
std::string json_list(const List& list, ToJson&& to_json) {
  std::string json;
  for (const auto& item : list) json += (json.empty() ? "" : ", ") + std::string(to_json(item));
  return "[" + json + "]";
}

/// The object that `--json` prints. It goes out as it is made, since a list can have a million
/// items.
class JsonDocument {
 public:
  JsonDocument(const Terminal& out, bool ok);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;
  ~JsonDocument();

  void raw(std::string_view key, std::string_view json);
  void text(std::string_view key, std::string_view value) { raw(key, json_string(value)); }
  void count(std::string_view key, std::uint64_t value) { raw(key, std::to_string(value)); }
  void flag(std::string_view key, bool value) { raw(key, value ? "true" : "false"); }

  /// Items follow, one to a line, until the next member.
  void begin_list(std::string_view key);
  void item(const JsonObject& object);

 private:
  void end_list();

  const Terminal& out_;
  bool in_list_ = false;
  bool list_has_items_ = false;
};

}  // namespace ckpt::app
