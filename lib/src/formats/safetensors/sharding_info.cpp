#include "formats/safetensors/sharding_info.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "codecs/json.h"

namespace ckpt {
namespace {

constexpr std::string_view kKey = "DCP_SHARDING_INFO";

// A dict from names to their entries; `kAbsent` if the text is anything else.
Value parse_entry(Graph& json, std::string_view text) {
  Value root = kAbsent;
  damage_in([&] { root = parse_json(json, text); });
  return json.is(root, Kind::dict) ? root : kAbsent;
}

}  // namespace

void warn_of_sharding_offsets(Contents& contents) {
  const std::string* text = find_pair(contents.metadata, kKey);
  if (text == nullptr) return;
  Graph json;
  std::vector<std::string> pieces;
  json.for_each_entry(parse_entry(json, *text), [&](Value name, Value entry) {
    const std::span<const Value> offsets = json.items(json.find(entry, "saved_offsets"));
    if (std::any_of(offsets.begin(), offsets.end(), [&](Value offset) {
          return json.is(offset, Kind::integer) && json.integer(offset) != 0;
        }))
      pieces.emplace_back(json.text(name));
  });
  if (pieces.empty()) return;
  contents.warn(
      "rank-piece", pieces[0],
      fmt::format("this is one rank's file: its metadata says that it holds only a piece of {}",
                  quote_some(pieces)));
}

void drop_stale_sharding_info(std::map<std::string, std::string>& metadata,
                              const std::vector<Named>& tensors, std::vector<Warning>& warnings) {
  const auto entry = metadata.find(std::string(kKey));
  if (entry == metadata.end()) return;
  Graph json;
  std::set<std::string_view> listed;
  json.for_each_entry(parse_entry(json, entry->second),
                      [&](Value name, Value) { listed.insert(json.text(name)); });
  const auto is_listed = [&](const Named& tensor) { return listed.contains(tensor.name); };
  if (listed.size() == tensors.size() && std::all_of(tensors.begin(), tensors.end(), is_listed))
    return;
  metadata.erase(entry);
  // Each shard comes here.
  if (!warnings.empty() && warnings.back().name == kKey) return;
  warnings.push_back({"metadata-lost", std::string(kKey),
                      fmt::format("the metadata entry {} is left out, since it describes another "
                                  "file's tensors",
                                  kKey)});
}

}  // namespace ckpt
