#include "model/contents.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"

namespace ckpt {
namespace {

template <class T>
void extend(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

void add_metadata(Contents& contents, const TextPairs& more) {
  if (more.empty()) return;
  std::map<std::string, std::string> known(contents.metadata.begin(), contents.metadata.end());
  for (const auto& [key, text] : more) {
    const auto [entry, is_new] = known.emplace(key, text);
    if (is_new) contents.metadata.emplace_back(key, text);
    if (entry->second == text || key == "format") continue;
    const auto is_said = [&name = key](const Warning& each) {
      return each.kind == "metadata-differs" && each.name == name;
    };
    if (std::any_of(contents.warnings.begin(), contents.warnings.end(), is_said)) continue;
    contents.warn("metadata-differs", key,
                  fmt::format("the metadata entry {} differs from file to file; the first is kept",
                              quote(key)));
  }
}

}  // namespace

const Companion* Contents::companion(std::string_view role) const {
  for (const Companion& each : companions) {
    if (each.role == role) return &each;
  }
  return nullptr;
}

void Contents::set_companion(Companion added) {
  std::erase_if(companions, [&](const Companion& each) { return each.role == added.role; });
  companions.push_back(std::move(added));
}

void Contents::merge_warnings(const Contents& part) {
  // Parts tend to say the same, and only the latest few are looked at to keep this linear.
  constexpr std::size_t kRecent = 64;
  for (const Warning& warning : part.warnings) {
    const auto recent = std::span(warnings).last(std::min(warnings.size(), kRecent));
    if (std::none_of(recent.begin(), recent.end(),
                     [&](const Warning& each) { return each.message == warning.message; }))
      warnings.push_back(warning);
  }
  if (part.foreign_classes.empty()) return;
  extend(foreign_classes, part.foreign_classes);
  std::sort(foreign_classes.begin(), foreign_classes.end());
  foreign_classes.erase(std::unique(foreign_classes.begin(), foreign_classes.end()),
                        foreign_classes.end());
}

Value Contents::absorb(const Contents& part) {
  merge_warnings(part);
  extend(checksums, part.checksums);
  extend(unfinished, part.unfinished);
  warn_of_attachments_left(part, warnings);
  add_metadata(*this, part.metadata);
  if (first_part_format.empty()) first_part_format = part.format;
  if (framework == Framework::none) framework = part.framework;
  if (program() == nullptr && part.program() != nullptr) companions = part.companions;
  if (model_folder.empty()) {
    model_folder = part.model_folder;
    archived_folder = part.archived_folder;
    edited_config = part.edited_config;
    changed_config_keys = part.changed_config_keys;
  }
  if (part.check_remote_parts) check_remote_parts = part.check_remote_parts;
  dropped += part.dropped;
  return graph.import(part.graph, part.root);
}

void warn_of_stray(Contents& contents, const std::string& relative_path) {
  contents.warn(
      "stray-file", relative_path,
      fmt::format("{} is not part of the checkpoint, and is ignored", quote(relative_path)));
}

void warn_of_attachments_left(const Contents& contents, std::vector<Warning>& warnings) {
  if (contents.attachments == kAbsent) return;
  std::vector<std::string> names;
  contents.graph.for_each_entry(contents.attachments, [&](Value key, Value) {
    names.emplace_back(contents.graph.text(key));
  });
  warnings.push_back(
      {"record-left-behind", names.at(0),
       fmt::format("further records of the zip file are left behind: {}", quote_some(names))});
}

const std::string* find_pair(const TextPairs& pairs, std::string_view key) {
  for (const auto& pair : pairs) {
    if (pair.first == key) return &pair.second;
  }
  return nullptr;
}

}  // namespace ckpt
