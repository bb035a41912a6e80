#include "formats/flax/format.h"

#include "base/error.h"
#include "base/text.h"
#include "formats/flax/reading.h"
#include "formats/flax/terms.h"
#include "formats/flax/writing.h"
#include "model/names.h"

namespace ckpt {
namespace {

constexpr std::string_view kFlaxSuffix = ".msgpack";

Evidence probe_flax(Input& input) {
  if (starts_like_flax(input.head()) && shows_flax_array(input.file())) return Evidence::content;
  return input.is_file() && input.has_suffix(kFlaxSuffix) && input.pickle() == nullptr
             ? Evidence::suffix
             : Evidence::none;
}

Contents read_flax(Input& input) {
  Contents contents;
  contents.root = read_flax_tree(contents.graph, input.file());
  contents.graph.for_each_node([&](Value value) {
    if (const auto name = orbax_placeholder(contents.graph, value)) {
      fail_unsupported("this is a part of an Orbax checkpoint, and lacks {}; name its folder",
                       quote(*name));
    }
  });
  return contents;
}

std::string_view flax_name_problem(std::string_view name) {
  return name.find(kChunkedArrayKey) != std::string_view::npos
             ? "it has the key that marks an array in chunks"
             : "";
}

void warn_of_flax_keys(const Contents& contents, const WriteRequest& request) {
  const Graph& graph = contents.graph;
  bool any = false;
  graph.for_each_reachable(contents.root, [&](Value value) {
    if (graph.is(value, Kind::dict))
      graph.for_each_entry(value, [&](Value key, Value) { any |= !graph.is(key, Kind::string); });
  });
  if (!any) return;
  request.warnings.push_back(make_warning(
      "keys-not-text", "",
      say("some keys are not text: Flax's msgpack_restore loads them, but from_bytes does not",
          with({Option::tensors_only}, "makes them text"))));
}

// Optax's states that have no fields are the usual case.
void warn_of_orbax_nones(const Contents& contents, const WriteRequest& request) {
  if (!contents.came_from("orbax")) return;
  std::vector<std::string> names;
  for_each_leaf(contents.graph, contents.root, [&](const std::string& name, Value value) {
    if (contents.graph.is(value, Kind::none)) names.push_back(name);
  });
  if (names.empty()) return;
  request.warnings.push_back(make_warning(
      "none-or-empty", names[0],
      say("Orbax stores an empty named tuple as None, and Flax's from_bytes needs {{}} for one: {}",
          quote_some(names),
          Remedy{"save it with", {{Option::set, quote(names[0] + "={}")}}, "if that is one"})));
}

void warn_of_flax_loading(const Contents& contents, const WriteRequest& request) {
  warn_of_flax_keys(contents, request);
  warn_of_orbax_nones(contents, request);
}

OutputPlan write_flax(const Contents& contents, const WriteRequest& request) {
  // In a tree that JAX saved, a dot is a part of its key, unless a step has flattened the tree.
  const bool is_jax_tree =
      (contents.came_from("flax") || contents.came_from("orbax")) && !contents.just_weights;
  const bool nests = !is_jax_tree && is_flat_dict(contents.graph, contents.root);
  return single_file(request, write_flax_tree(contents.graph, contents.root, {nests}));
}

}  // namespace

Format flax_format() {
  return {.name = "flax",
          .description = "Flax's MessagePack file, as to_bytes writes it",
          .suffixes = {kFlaxSuffix},
          .abilities = {.structure = Structure::plain_values,
                        .dtypes = jax_dtypes(),
                        .needs_distinct_names = false,
                        .name_problem = flax_name_problem,
                        .leaf_problem = flax_leaf_problem},
          .probe = probe_flax,
          .read = read_flax,
          .add_warnings = warn_of_flax_loading,
          .write = write_flax};
}

}  // namespace ckpt
