#include "formats/torch/torchscript.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/annotations.h"
#include "formats/torch/script_effect.h"
#include "model/facts/digest.h"
#include "model/names.h"

namespace ckpt {
namespace {

// Torch numbers the classes of one name in the order in which a process compiled them.
constexpr const char* kMangledSuffix = R"(\.___torch_mangle_\d+)";

/// A class or function of the archive's code.
struct Definition {
  std::string text;  ///< Without mangled suffixes.
  Digest effect;
  Digest exact;
};

/// By "module.Name".
using Definitions = std::map<std::string, Definition>;

Definitions read_code(const ZipArchive& zip, const std::string& root) {
  const RE2 mangled(kMangledSuffix);
  const ScriptEffect effect;
  const std::string folder = root + "code/";
  Definitions definitions;
  for (const ZipMember& file : zip.members()) {
    if (!file.name.starts_with(folder) || !file.name.ends_with(".py")) continue;
    file.require_modest_inflation();
    file.check();
    std::string module = without_suffix(file.name.substr(folder.size()), ".py");
    std::replace(module.begin(), module.end(), '/', '.');
    std::string code = read_string(*file.data, 0, file.data->size());
    RE2::GlobalReplace(&code, mangled, "");
    Definition* current = nullptr;
    for (const std::string_view line : split(code, '\n')) {
      if (line.starts_with("class ") || line.starts_with("def ")) {
        const std::string_view name = line.substr(line.find(' ') + 1);
        current =
            &definitions[fmt::format("{}.{}", module, name.substr(0, name.find_first_of("(:")))];
      }
      if (current != nullptr && !line.empty()) current->text.append(line) += '\n';
    }
  }
  for (auto& [name, definition] : definitions) {
    definition.effect = effect.of(definition.text);
    definition.exact = digest_of(definition.text);
  }
  return definitions;
}

// What follows `field = [` in the body of a class, up to the bracket that closes it.
std::string_view declared_list(std::string_view body, std::string_view field) {
  const std::size_t list = body.find(fmt::format("{} = [", field));
  return list == std::string_view::npos ? "" : body.substr(list, body.find(']', list) - list);
}

// The pickle alone does not tell parameters and buffers from other attributes.
void mark_state(Graph& graph, Value state, std::string_view body) {
  const std::string_view parameters = declared_list(body, "__parameters__");
  const std::string_view buffers = declared_list(body, "__buffers__");
  graph.for_each_entry(state, [&](Value key, Value value) {
    if (!graph.is(value, Kind::tensor)) return;
    const std::string listed = fmt::format("\"{}\"", graph.text(key));
    if (parameters.find(listed) != std::string_view::npos ||
        buffers.find(listed) != std::string_view::npos)
      graph.tensor(value).annotations.set(kScriptState);
  });
}

void apply_code(Contents& contents, const Definitions& definitions) {
  Graph& graph = contents.graph;
  // Each distinct definition counts once, and again wherever an object is of that class.
  std::set<Digest> effects;
  std::set<Digest> texts;
  for (const auto& [name, definition] : definitions) {
    effects.insert(definition.effect);
    texts.insert(definition.exact);
  }
  Digest effect;
  Digest exact;
  for (const Digest& each : effects) effect += each;
  for (const Digest& each : texts) exact += each;
  graph.for_each_node([&](Value object) {
    const Value type =
        graph.is(object, Kind::object) ? graph.part(object, Part::callable) : kAbsent;
    if (!graph.is(type, Kind::symbol)) return;
    const auto found = definitions.find(graph.dotted_name(type));
    if (found == definitions.end()) return;
    effect = digest_of(found->second.effect.hex(), effect);
    exact = digest_of(found->second.exact.hex(), exact);
    if (const Value state = graph.part(object, Part::state); graph.is(state, Kind::dict))
      mark_state(graph, state, found->second.text);
  });
  const std::array digests = {graph.add_string(effect.hex()), graph.add_string(exact.hex())};
  contents.code = graph.add_container(Kind::tuple, digests);
}

void remove_mangled_suffixes(Graph& graph) {
  const RE2 mangled(kMangledSuffix);
  graph.for_each_node([&](Value value) {
    if (!graph.is(value, Kind::symbol)) return;
    std::string module(graph.symbol_module(value));
    if (RE2::GlobalReplace(&module, mangled, "") == 0) return;
    const Framework origin = graph.origin(value);
    graph.replace(value, graph.add_symbol(module, graph.symbol_name(value)));
    graph.set_origin(value, origin);
  });
}

void add_constants(Contents& contents, const Contents& constants) {
  Graph& graph = contents.graph;
  const auto holds_data = [&](Value constant) {
    if (graph.is(constant, Kind::tensor)) return byte_size(graph.tensor(constant).view) > 0;
    const std::vector<Named> tensors = named_tensors(graph, constant);
    return std::any_of(tensors.begin(), tensors.end(), [&](const Named& tensor) {
      return byte_size(graph.tensor(tensor.value).view) > 0;
    });
  };
  const std::span<const Value> items = graph.items(contents.absorb(constants));
  const Value dict = graph.add_dict();
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (holds_data(items[i])) graph.insert(dict, fmt::format("c{}", i), items[i]);
  }
  if (graph.items(dict).empty()) return;
  if (!graph.is(contents.root, Kind::object)) fail_damaged("data.pkl holds no TorchScript module");
  Value members = graph.part(contents.root, Part::state);
  // A module with a state of its own making has no attributes; its keywords are named alike.
  if (!graph.is(members, Kind::dict))
    graph.set_part(contents.root, Part::keywords, members = graph.add_dict());
  graph.insert(members, "CONSTANTS", dict);
}

}  // namespace

void add_script_parts(Contents& contents, const Contents& constants, const ZipArchive& zip,
                      const std::string& root) {
  add_constants(contents, constants);
  apply_code(contents, read_code(zip, root));
  remove_mangled_suffixes(contents.graph);
}

}  // namespace ckpt
