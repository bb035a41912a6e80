#include <algorithm>

#include "base/error.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "formats/common/shards/shards.h"
#include "formats/safetensors/structure.h"
#include "model/names.h"
#include "model/value_text.h"

namespace ckpt {
namespace {

struct Assignment {
  std::vector<std::size_t> shard_of;
  std::size_t shards = 1;
  std::uint64_t total_bytes = 0;
};

// In order, and never splitting a tensor. A tie that the format can keep stays in one shard.
Assignment assign(const Graph& graph, const std::vector<Named>& tensors, const Format& format,
                  std::uint64_t most_bytes) {
  const std::vector<std::size_t> ties = first_ties(graph, tensors);
  Assignment assignment;
  std::uint64_t filled = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (format.abilities.shares_ties && ties[i] != i) {
      assignment.shard_of.push_back(assignment.shard_of[ties[i]]);
      continue;
    }
    const std::uint64_t bytes = facts_of(graph, tensors[i].value).bytes;
    if (most_bytes > 0 && filled > 0 && bytes > 0 && filled + bytes > most_bytes) {
      ++assignment.shards;
      filled = 0;
    }
    filled += bytes;
    assignment.total_bytes += bytes;
    assignment.shard_of.push_back(assignment.shards - 1);
  }
  return assignment;
}

std::string index_text(const Contents& contents, const Format& format,
                       const std::vector<Named>& tensors, const Assignment& assignment) {
  JsonWriter json;
  json.begin_object(JsonLayout::line_each).key("metadata").begin_object(JsonLayout::line_each);
  json.member("total_size", assignment.total_bytes);
  if (format.abilities.structure == Structure::plain_values) {
    if (const auto structure = encode_structure(contents.graph, contents.root))
      json.member(kStructureKey, *structure);
  }
  json.end().key("weight_map").begin_object(JsonLayout::line_each);
  for (std::size_t i = 0; i < tensors.size(); ++i)
    json.member(tensors[i].name, shard_name(format, assignment.shard_of[i], assignment.shards));
  return json.end().end().finish() + '\n';
}

}  // namespace

std::string shard_name(const Format& format, std::size_t index, std::size_t count) {
  const std::size_t dot = format.model_file.rfind('.');
  return fmt::format("{}-{:05}-of-{:05}{}", format.model_file.substr(0, dot), index + 1, count,
                     format.model_file.substr(dot));
}

Format sharded_variant(const Format& format) {
  if (format.model_file.empty())
    fail_usage("{} cannot be sharded; safetensors, torch and paddle can", format.name);
  Format sharded = format;
  sharded.footprint = Footprint::folder;
  sharded.folder = {.own_entries = sharded_entries, .shares_folder = true};
  sharded.abilities.needs_distinct_names = true;
  // Loaders expect a flat dict in each shard, and only safetensors has our metadata beside that.
  if (format.abilities.structure == Structure::python_objects)
    sharded.abilities.structure = Structure::flat_tensors;
  return sharded;
}

OutputPlan write_sharded(const Contents& contents, const Format& format,
                         const WriteRequest& request) {
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  const Assignment assignment =
      assign(contents.graph, tensors, format, request.options.max_shard_size);
  WriteRequest part = request;
  part.name = format.model_file;
  if (assignment.shards == 1 && format.abilities.structure == Structure::plain_values)
    return format.write(contents, part);

  Contents shard = contents;
  std::vector<Value> dicts(assignment.shards);
  std::generate(dicts.begin(), dicts.end(), [&] { return shard.graph.add_dict(); });
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!is_utf8(tensors[i].name))
      fail_unsupported("an index cannot hold the name {}, which is not UTF-8",
                       quote(tensors[i].name), use({Option::rename}));
    shard.graph.insert(dicts[assignment.shard_of[i]], tensors[i].name, tensors[i].value);
  }
  OutputPlan plan;
  for (std::size_t i = 0; i < dicts.size(); ++i) {
    shard.root = dicts[i];
    if (dicts.size() > 1) part.name = shard_name(format, i, dicts.size());
    plan.push_back(std::move(format.write(shard, part).at(0)));
  }
  if (dicts.size() > 1) {
    plan.push_back({std::string(format.model_file).append(kIndexSuffix),
                    PlannedBytes(index_text(contents, format, tensors, assignment))});
  }
  return plan;
}

}  // namespace ckpt
