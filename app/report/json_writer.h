#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "ckpt/text.h"
#include "terminal/terminal.h"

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
/// items. So `ok` comes last, when nothing can fail any more.
class JsonDocument {
 public:
  /// Gives a value's JSON piece by piece. It may throw before the first.
  using Pieces = std::function<void(const std::function<void(std::string_view)>&)>;

  explicit JsonDocument(const Terminal& out);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;

  void end(bool ok);
  bool has_ended() const { return ended_; }

  void stream(std::string_view key, const Pieces& pieces);
  void raw(std::string_view key, std::string_view json);
  void text(std::string_view key, std::string_view value) { raw(key, json_string(value)); }
  void count(std::string_view key, std::uint64_t value) { raw(key, std::to_string(value)); }
  void flag(std::string_view key, bool value) { raw(key, value ? "true" : "false"); }

  /// Items follow, one to a line, until the next member.
  void begin_list(std::string_view key);
  void item(const JsonObject& object);
  /// With a last member that may be too long to hold.
  void item(const JsonObject& object, std::string_view key, const Pieces& pieces);

 private:
  void end_list();
  void begin_item(const JsonObject& object);
  void write_after(const std::function<void()>& begin, const Pieces& pieces);

  const Terminal& out_;
  bool ended_ = false;
  bool in_list_ = false;
  bool list_has_items_ = false;
};

}  // namespace ckpt::app
