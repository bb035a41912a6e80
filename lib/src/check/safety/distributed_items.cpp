#include "check/safety/distributed_items.h"

#include <algorithm>

#include "base/limits.h"
#include "base/text.h"
#include "codecs/python_values.h"
#include "formats/common/pickled.h"
#include "formats/dcp/common.h"
#include "formats/dcp/torch_items.h"
#include "model/expect.h"
#include "model/tensor.h"
#include "sources/basic.h"
#include "sources/zstd.h"
#include "storage/path.h"

namespace ckpt {
namespace {

// What one compressed item may inflate to: the largest tensor, at the widest dtype.
std::uint64_t largest_item(Graph& graph, Value root) {
  constexpr std::uint64_t kWidestElement = 16;
  std::uint64_t elements = 0;
  graph.for_each_entry(field_of(graph, root, "state_dict_metadata"), [&](Value, Value entry) {
    const Value size = field_of(graph, entry, "size");
    if (is_call(graph, size, "torch", "Size")) lift_size(graph, size);
    if (size != kAbsent)
      elements = std::max(elements, element_count(expect_shape(graph, size, "a tensor's shape")));
  });
  return elements * kWidestElement;
}

SourcePtr stored_item(const SourcePtr& file, const Graph& graph, Value info) {
  const auto number = [&](std::string_view key) {
    return static_cast<std::uint64_t>(
        expect_integer(graph, field_of(graph, info, key), "an item's place in its file"));
  };
  return slice(file, number("offset"), number("length"));
}

SourcePtr item_at(const SourcePtr& file, const Graph& graph, Value info, std::uint64_t largest) {
  SourcePtr item = stored_item(file, graph, info);
  const Value transforms = field_of(graph, info, "transform_descriptors");
  if (transforms == kAbsent) return item;
  const std::span<const Value> steps = expect_sequence(graph, transforms, "an item's transforms");
  if (steps.empty()) return item;
  if (steps.size() > 1 || !graph.is_string(steps[0], "stream.zstd/1"))
    fail_unsupported("an item is stored through a transform other than stream.zstd/1");
  return std::make_shared<ZstdSpool>()->add(*item, largest + limits::most_grown_from(item->size()));
}

void want_ends_of(const Folder& folder, const Graph& graph, Value info,
                  const Prefetcher::Want& want) {
  const std::string_view name =
      expect_string(graph, field_of(graph, info, "relative_path"), "an item's file");
  if (!stays_inside(name) || !folder.has_file(name)) return;
  want_ends_of_item(stored_item(folder.open(name), graph, info), want);
}

}  // namespace

bool is_distributed_metadata_name(std::string_view name) {
  const std::string id = without_suffix(name, ".metadata");
  return id != name && (id.empty() || id.starts_with("__") || parse_integer(id));
}

void scan_distributed_items(const Location& metadata, std::map<std::string, Exposure>& exposures,
                            const Runtime& runtime) {
  if (parse_integer(without_suffix(metadata.name, ".metadata"))) return;
  Contents contents = read_pickle_file(metadata.open());
  Graph& graph = contents.graph;
  const std::uint64_t largest = largest_item(graph, contents.root);
  const Value items =
      expect_dict(graph, field_of(graph, contents.root, "storage_data"), "its storage_data");
  std::map<std::string, SourcePtr> files;
  std::vector<Value> infos;
  graph.for_each_entry(items, [&](Value, Value info) { infos.push_back(info); });
  Prefetcher ends(is_remote_folder(*metadata.folder), infos.size(),
                  [&](std::size_t item, const Prefetcher::Want& want) {
                    want_ends_of(*metadata.folder, graph, infos[item], want);
                  });
  for (std::size_t item = 0; item < infos.size(); ++item) {
    ends.reach(item);
    const Value info = infos[item];
    const std::string name(
        expect_string(graph, field_of(graph, info, "relative_path"), "an item's file"));
    SourcePtr& file = files[name];
    if (!file) {
      metadata.folder->require_files({name}, "data file");
      file = metadata.folder->open(name);
    }
    // Each goes to `torch.load`, unless it is a tensor of a safetensors file.
    scan_file("", item_at(file, graph, info, largest), PickleRole::data, exposures[name], runtime);
  }
}

}  // namespace ckpt
