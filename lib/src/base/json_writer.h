#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ckpt {

struct JsonStyle {
  /// No space after a comma or a colon.
  bool compact = false;
  /// Escapes all that is not ASCII, and not just the control characters.
  bool ensure_ascii = false;
};

/// Where the items of an object or array go. Each line is indented by two spaces for each level.
enum class JsonLayout { one_line, line_each };

/// Writes one JSON value from front to back. In strings, bytes that are not UTF-8 become U+FFFD.
///
///     json.begin_object().member("name", name).member("shape", shape).end();
class JsonWriter {
 public:
  using Sink = std::function<void(std::string_view piece)>;

  /// With a sink, the text goes there in pieces, and only the last one is held.
  explicit JsonWriter(JsonStyle style = {}, Sink sink = {});

  JsonWriter& begin_object(JsonLayout layout = JsonLayout::one_line);
  JsonWriter& begin_array(JsonLayout layout = JsonLayout::one_line);
  /// Ends the innermost object or array.
  JsonWriter& end();
  /// How many objects and arrays are open.
  std::size_t depth() const { return open_.size(); }

  /// In an object, before each value.
  JsonWriter& key(std::string_view name);
  template <class Value>
  JsonWriter& member(std::string_view name, const Value& content) {
    return key(name).value(content);
  }

  JsonWriter& value(std::string_view text);
  JsonWriter& value(const char* text) { return value(std::string_view(text)); }
  JsonWriter& value(bool flag) { return raw(flag ? "true" : "false"); }
  JsonWriter& value(std::nullptr_t) { return raw("null"); }
  /// As `json_number` writes it, so NaN and the infinities are strings.
  JsonWriter& value(double number);
  JsonWriter& value(std::int64_t number);
  JsonWriter& value(std::uint64_t number);
  JsonWriter& value(std::signed_integral auto number) { return value(std::int64_t{number}); }
  JsonWriter& value(std::unsigned_integral auto number) { return value(std::uint64_t{number}); }
  template <class Value>
  JsonWriter& value(const std::optional<Value>& maybe) {
    return maybe ? value(*maybe) : value(nullptr);
  }
  template <class Value>
  JsonWriter& value(const std::vector<Value>& items) {
    begin_array();
    for (const Value& item : items) value(item);
    return end();
  }

  /// A value that is JSON already, such as the digits of an integer past 64 bits. Not checked.
  JsonWriter& raw(std::string_view json);
  /// More of the value that `raw` began.
  JsonWriter& continue_raw(std::string_view json);

  /// The text, without a line break at its end. Empty if there is a sink, which gets it instead.
  std::string finish();

 private:
  struct Container {
    char closer;
    JsonLayout layout;
    bool has_items = false;
  };

  JsonWriter& begin(char opener, char closer, JsonLayout layout);
  char* room_for(std::size_t count);
  void put(char character);
  void put(std::string_view text);
  void begin_item();
  void begin_line();
  void append_quoted(std::string_view text);
  void flush_if_full();

  JsonStyle style_;
  Sink sink_;
  std::string text_;
  std::size_t size_ = 0;  // How much of that is written.
  std::vector<Container> open_;
  bool after_key_ = false;
};

}  // namespace ckpt
