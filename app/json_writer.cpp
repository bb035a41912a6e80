#include "json_writer.h"

#include <utility>

namespace ckpt::app {

JsonObject& JsonObject::raw(std::string_view key, std::string_view json) {
  constexpr std::size_t kUsualSize = 120;
  members_.reserve(kUsualSize);
  if (!members_.empty()) members_ += ", ";
  members_.append(json_string(key)).append(": ").append(json);
  return *this;
}

JsonDocument::JsonDocument(const Terminal& out, bool ok) : out_(out) {
  out_.write("{\n  \"schema\": 1");
  flag("ok", ok);
}

JsonDocument::~JsonDocument() {
  end_list();
  out_.write("\n}\n");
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

void JsonDocument::item(const JsonObject& object) {
  out_.write(std::exchange(list_has_items_, true) ? ",\n    {" : "\n    {");
  out_.write(object.members());
  out_.write("}");
}

}  // namespace ckpt::app
