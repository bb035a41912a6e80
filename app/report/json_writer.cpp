#include "report/json_writer.h"

#include <algorithm>
#include <utility>

namespace ckpt::app {

namespace {

// Most text needs no escapes, and so no string of its own.
void append_quoted(std::string& json, std::string_view text) {
  const bool plain = std::all_of(text.begin(), text.end(),
                                 [](char c) { return c >= '#' && c <= '~' && c != '\\'; });
  if (!plain) return void(json += json_string(text));
  json += '"';
  json += text;
  json += '"';
}

}  // namespace

JsonObject& JsonObject::raw(std::string_view key, std::string_view json) {
  constexpr std::size_t kUsualSize = 120;
  if (members_.empty()) {
    members_.reserve(kUsualSize);
  } else {
    members_ += ", ";
  }
  append_quoted(members_, key);
  members_.append(": ").append(json);
  return *this;
}

JsonObject& JsonObject::text(std::string_view key, std::string_view value) {
  append_quoted(raw(key, {}).members_, value);
  return *this;
}

JsonDocument::JsonDocument(const Terminal& out) : out_(out) {
  out_.write("{\n  \"schema\": 1");
}

void JsonDocument::end(bool ok) {
  flag("ok", ok);
  out_.write("\n}\n");
  ended_ = true;
}

void JsonDocument::end_list() {
  if (std::exchange(in_list_, false))
    out_.write(std::exchange(list_has_items_, false) ? "\n  ]" : "]");
}

void JsonDocument::raw(std::string_view key, std::string_view json) {
  end_list();
  out_.write(",\n  " + json_string(key) + ": ");
  out_.write(json);
}

void JsonDocument::begin_list(std::string_view key) {
  raw(key, "[");
  in_list_ = true;
}

void JsonDocument::begin_item(const JsonObject& object) {
  out_.write(std::exchange(list_has_items_, true) ? ",\n    {" : "\n    {");
  out_.write(object.members());
}

void JsonDocument::item(const JsonObject& object) {
  begin_item(object);
  out_.write("}");
}

// Nothing is written until the value is sure to come.
void JsonDocument::write_after(const std::function<void()>& begin, const Pieces& pieces) {
  bool begun = false;
  pieces([&](std::string_view piece) {
    if (!std::exchange(begun, true)) begin();
    out_.write(piece);
  });
}

void JsonDocument::stream(std::string_view key, const Pieces& pieces) {
  write_after([&] { raw(key, {}); }, pieces);
}

void JsonDocument::item(const JsonObject& object, std::string_view key, const Pieces& pieces) {
  write_after([&] { begin_item(JsonObject(object).raw(key, {})); }, pieces);
  out_.write("}");
}

}  // namespace ckpt::app
