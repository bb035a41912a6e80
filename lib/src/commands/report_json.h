#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_writer.h"
#include "ckpt/commands.h"

// The JSON that several commands have in common.
namespace ckpt::commands {

/// Writes a report's object: its schema, what `add_members` adds, and the members of `Report`.
/// If `add_members` throws between two values, the object is ended with that error.
void write_report(const Report& report, const Spelling& spelling, const TextSink& sink,
                  const std::function<void(JsonWriter&)>& add_members);

/// Adds a list with one object on each line, whose members come from `add_members(row)`.
template <class Row, class AddMembers>
void add_rows(JsonWriter& json, std::string_view key, const std::vector<Row>& rows,
              const AddMembers& add_members) {
  json.key(key).begin_array(JsonLayout::line_each);
  for (const Row& row : rows) {
    json.begin_object();
    add_members(row);
    json.end();
  }
  json.end();
}

void add_findings(JsonWriter& json, const std::vector<Finding>& findings, const Spelling& spelling);
void add_unchecked(JsonWriter& json, const std::vector<UncheckedFile>& files);

/// From the two members that a public struct has for a message.
std::string spelled(const std::string& text, const Wording& wording, const Spelling& spelling);

}  // namespace ckpt::commands
