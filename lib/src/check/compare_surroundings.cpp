#include "check/compare_surroundings.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/kept_traits.h"
#include "model/facts/typed_keys.h"
#include "model/value_text.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

struct KeyMismatch {
  std::string name;
  Value own;
  Value other;
};

// For each dict, the first key that is not text in `own`, and of another type in `other`.
std::vector<KeyMismatch> key_mismatches(const Contents& own, const Contents& other) {
  std::vector<KeyMismatch> mismatches;
  std::map<std::string, Value> dicts;
  for_each_dict_with_typed_keys(
      own, [&](const std::string& name, Value dict) { dicts.emplace(name, dict); });
  if (dicts.empty()) return mismatches;
  for_each_dict(other, [&](const std::string& name, Value dict) {
    const auto mine = dicts.find(name);
    if (mine == dicts.end()) return;
    std::multimap<std::string, Value> keys;
    other.graph.for_each_entry(
        dict, [&](Value key, Value) { keys.emplace(key_label(other.graph, key, 0), key); });
    const std::span<const Value> items = own.graph.items(mine->second);
    for (std::size_t slot = 0; slot < items.size(); slot += 2) {
      if (!is_typed_key(own.graph, items[slot])) continue;
      const std::string label = key_label(own.graph, items[slot], 0);
      const auto [first, last] = keys.equal_range(label);
      const auto is_same_type = [&](const auto& each) {
        return other.graph.kind(each.second) == own.graph.kind(items[slot]);
      };
      if (first == last || std::any_of(first, last, is_same_type)) continue;
      return mismatches.push_back(
          {name.empty() ? label : fmt::format("{}.{}", name, label), items[slot], first->second});
    }
  });
  return mismatches;
}

void compare_key_types(const Contents& own, const Contents& other, bool own_is_expected,
                       VerifyReport& report) {
  TraitTally passed_over;
  for (const KeyMismatch& key : key_mismatches(own, other)) {
    // Between two types that are not text, the other direction finds the same.
    if (!own_is_expected && !other.graph.is(key.other, Kind::string)) continue;
    if (!could_have_trait(other, own.graph, Trait::key, kAbsent)) {
      passed_over.add(Trait::key, key.name);
      continue;
    }
    std::string_view wanted = type_name(own.graph, key.own);
    std::string_view found = type_name(other.graph, key.other);
    if (!own_is_expected) std::swap(wanted, found);
    report.findings.push_back(
        {"dtype", key.name + "#key", fmt::format("the key is of type {}, not {}", found, wanted)});
  }
  passed_over.warn(report.warnings, "not-compared", [&](std::string_view what) {
    return fmt::format("compared as text, since only {} has {}", quote(own.path), what);
  });
}

void warn_of_metadata(const Contents& expected, const Contents& actual,
                      std::vector<Warning>& warnings) {
  const std::set<TextPairs::value_type> first(expected.metadata.begin(), expected.metadata.end());
  const std::set<TextPairs::value_type> second(actual.metadata.begin(), actual.metadata.end());
  TextPairs differing;
  std::set_symmetric_difference(first.begin(), first.end(), second.begin(), second.end(),
                                std::back_inserter(differing));
  std::vector<std::string> keys;
  for (auto& pair : differing) {
    // Every writer adds that one.
    if (pair.first != "format" && (keys.empty() || keys.back() != pair.first))
      keys.push_back(std::move(pair.first));
  }
  if (keys.empty()) return;
  warnings.push_back(
      {"not-compared", keys[0],
       fmt::format("safetensors metadata does not count, but it differs in {}", quote_some(keys))});
}

void warn_of_programs(const Contents& expected, const Contents& actual,
                      std::vector<Warning>& warnings) {
  if (expected.code != kAbsent && actual.code != kAbsent) {
    const auto agree = [&](std::size_t digest) {
      return expected.graph.text(expected.graph.items(expected.code)[digest]) ==
             actual.graph.text(actual.graph.items(actual.code)[digest]);
    };
    if (agree(0) && !agree(1)) {
      warnings.push_back({"not-compared", "#code",
                          "the TorchScript code makes the same calls with the same constants, but "
                          "its text differs, as it can after loading and saving again"});
    }
  }
  const Companion* wanted = expected.program();
  const Companion* found = actual.program();
  if (wanted == nullptr || found == nullptr || same_bytes(*wanted->bytes, *found->bytes)) return;
  warnings.push_back({"not-compared", found->path,
                      fmt::format("programs do not count, but {} differs from {}",
                                  quote(found->path), quote(wanted->path))});
}

}  // namespace

void compare_surroundings(const Contents& expected, const Contents& actual, VerifyReport& report) {
  compare_key_types(expected, actual, true, report);
  compare_key_types(actual, expected, false, report);
  warn_of_metadata(expected, actual, report.warnings);
  warn_of_programs(expected, actual, report.warnings);
}

}  // namespace ckpt
