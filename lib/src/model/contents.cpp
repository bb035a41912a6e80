#include "model/contents.h"

#include <algorithm>

#include "model/error.h"
#include "model/text.h"

namespace ckpt {
namespace {

template <class T>
void extend(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

}  // namespace

void Contents::take_remarks(const Contents& part) {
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
  take_remarks(part);
  extend(checksums, part.checksums);
  extend(unfinished, part.unfinished);
  for (const auto& pair : part.metadata) {
    if (find_pair(metadata, pair.first) == nullptr) metadata.push_back(pair);
  }
  if (framework == Framework::none) framework = part.framework;
  if (!program && part.program) {
    program = part.program;
    companions = part.companions;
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

const std::string* find_pair(const TextPairs& pairs, std::string_view key) {
  for (const auto& pair : pairs) {
    if (pair.first == key) return &pair.second;
  }
  return nullptr;
}

}  // namespace ckpt
