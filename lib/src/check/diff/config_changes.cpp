#include "check/diff/config_changes.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/model_config.h"
#include "model/facts/digest.h"
#include "model/names.h"

namespace ckpt::diffs {
namespace {

// The weights can be compared whatever is wrong with the text beside them.
std::optional<ModelConfig> readable_config(const Contents& contents) {
  try {
    return ModelConfig::of(contents);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
    return std::nullopt;
  }
}

}  // namespace

void warn_of_config_changes(const Contents& before, const Contents& after,
                            std::vector<Warning>& warnings) {
  if (before.model_folder.empty() || after.model_folder.empty()) return;
  const std::optional<ModelConfig> first = readable_config(before);
  const std::optional<ModelConfig> second = readable_config(after);
  if (!first || !second) return;
  std::map<std::string, std::pair<std::string, std::string>> entries;
  for (const Named& leaf : named_leaves(first->graph(), first->root()))
    entries[leaf.name].first = brief_text(first->graph(), leaf.value);
  for (const Named& leaf : named_leaves(second->graph(), second->root()))
    entries[leaf.name].second = brief_text(second->graph(), leaf.value);
  std::erase_if(entries, [](const auto& each) { return each.second.first == each.second.second; });
  if (entries.empty()) return;

  // A newer version of the library adds many keys, which say less than a value that changed.
  std::vector<std::string> shown;
  std::vector<std::string> one_sided;
  for (const auto& [key, texts] : entries) {
    if (texts.first.empty() || texts.second.empty()) {
      one_sided.push_back(quote(key) + (texts.first.empty() ? " is new" : " is gone"));
    } else {
      shown.push_back(fmt::format("{} is {}, not {}", quote(key), texts.second, texts.first));
    }
  }
  shown.insert(shown.end(), one_sided.begin(), one_sided.end());
  constexpr std::size_t kMostShown = 5;
  shown.resize(std::min(shown.size(), kMostShown));
  if (entries.size() > kMostShown)
    shown.push_back(fmt::format("and {} more", entries.size() - kMostShown));
  warnings.push_back({"not-compared", entries.begin()->first,
                      "the model's config does not count, but it differs: " + join(shown, "; ")});
}

}  // namespace ckpt::diffs
