#include "formats/flax/format.h"

#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "formats/flax/reading.h"
#include "formats/flax/terms.h"
#include "formats/flax/writing.h"
#include "model/facts/traits.h"
#include "model/facts/typed_keys.h"
#include "model/names.h"

namespace ckpt {
namespace {

constexpr std::string_view kFlaxSuffix = ".msgpack";

// A crash leaves a file of zeros, and transformers has its own names.
bool must_be_flax(const Input& input) {
  return input.name().find("flax") != std::string::npos ||
         input.head().find_first_not_of('\0') == std::string_view::npos;
}

Evidence probe_flax(Input& input) {
  const bool has_suffix = input.is_file() && input.has_suffix(kFlaxSuffix);
  if (!starts_like_flax(input.head()) && (!has_suffix || input.pickle() != nullptr))
    return Evidence::none;
  const FlaxLikeness likeness = likeness_to_flax(input.file(), input.head());
  if (likeness == FlaxLikeness::has_array) return Evidence::content;
  // Many programs use the suffix, and a file of theirs is no damaged checkpoint.
  return has_suffix && (likeness == FlaxLikeness::plain_values || must_be_flax(input))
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

// Flax's own `to_bytes` does the same, and `from_bytes` looks only for text.
std::optional<Contents> with_text_keys(const Contents& contents, const WriteRequest& request) {
  std::optional<Contents> adapted;
  TraitTally changed;
  for_each_dict_with_typed_keys(contents, [&](const std::string& name, Value dict) {
    Graph& graph = (adapted ? *adapted : adapted.emplace(contents)).graph;
    const std::string prefix = name.empty() ? name : name + '.';
    std::vector<Value> items;
    std::unordered_set<std::string> labels;
    contents.graph.for_each_entry(dict, [&](Value key, Value value) {
      const std::string label = key_label(graph, key, items.size() / 2);
      if (!labels.insert(label).second) {
        fail_unsupported("flax has only text for keys, so two would be {}", quote(prefix + label),
                         use({Option::exclude, Option::root}, "to leave them out"));
      }
      const bool is_typed = is_typed_key(graph, key);
      if (is_typed) changed.add(Trait::key, prefix + label);
      items.insert(items.end(), {is_typed ? graph.add_text(label) : key, value});
    });
    graph.set_items(dict, items);
  });
  changed.warn(request.warnings, "keys-lost", [](std::string_view what) {
    return fmt::format("flax has only names, so {} become text", what);
  });
  return adapted;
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
                        .rebuilds_dicts = true,
                        .name_problem = flax_name_problem,
                        .leaf_problem = flax_leaf_problem},
          .probe = probe_flax,
          .read = read_flax,
          .adapt = with_text_keys,
          .add_warnings = warn_of_orbax_nones,
          .write = write_flax};
}

}  // namespace ckpt
