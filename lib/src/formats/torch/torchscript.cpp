#include "formats/torch/torchscript.h"

#include <algorithm>
#include <map>

#include "io/input_file.h"
#include "model/error.h"

namespace ckpt {
namespace {

// What follows `field = [` in the body of a class, up to the bracket that closes it.
std::string_view declared_list(std::string_view code, std::string_view type,
                               std::string_view field) {
  const std::size_t start = code.find(fmt::format("class {}(", type));
  if (start == std::string_view::npos) return {};
  const std::string_view body = code.substr(start, code.find("\nclass ", start) - start);
  const std::size_t list = body.find(fmt::format("{} = [", field));
  return list == std::string_view::npos ? "" : body.substr(list, body.find(']', list) - list);
}

}  // namespace

void note_script_state(Contents& contents, const ZipArchive& zip, const std::string& root) {
  Graph& graph = contents.graph;
  std::map<std::string_view, std::string> sources;
  const auto code_of = [&](std::string_view module) -> const std::string& {
    const auto [entry, is_new] = sources.try_emplace(module);
    std::string path(module);
    std::replace(path.begin(), path.end(), '.', '/');
    const ZipMember* file = is_new ? zip.find(fmt::format("{}code/{}.py", root, path)) : nullptr;
    if (file != nullptr) {
      file->require_modest_inflation();
      entry->second = read_text(*file->data);
    }
    return entry->second;
  };
  graph.for_each_node([&](Value object) {
    if (!graph.is(object, Kind::object)) return;
    const Value type = graph.part(object, Part::callable);
    const Value state = graph.part(object, Part::state);
    if (!graph.is(type, Kind::symbol) || !graph.is(state, Kind::dict)) return;
    const std::string& code = code_of(graph.symbol_module(type));
    const std::string_view parameters =
        declared_list(code, graph.symbol_name(type), "__parameters__");
    const std::string_view buffers = declared_list(code, graph.symbol_name(type), "__buffers__");
    graph.for_each_entry(state, [&](Value key, Value value) {
      if (!graph.is(value, Kind::tensor)) return;
      const std::string listed = fmt::format("\"{}\"", graph.text(key));
      TensorNode& tensor = graph.tensor(value);
      tensor.script_state |= parameters.find(listed) != std::string_view::npos ||
                             buffers.find(listed) != std::string_view::npos;
    });
  });
}

void add_script_constants(Contents& contents, const Contents& constants) {
  const auto holds_data = [](const Graph& graph, Value value) {
    return graph.is(value, Kind::tensor) && byte_size(graph.tensor(value).view) > 0;
  };
  Graph& graph = contents.graph;
  const std::span<const Value> items = graph.items(contents.absorb(constants));
  const Value state =
      graph.is(contents.root, Kind::object) ? graph.part(contents.root, Part::state) : kAbsent;
  const Value dict = graph.add_dict();
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (holds_data(graph, items[i])) graph.insert(dict, fmt::format("c{}", i), items[i]);
  }
  if (graph.items(dict).empty()) return;
  if (!graph.is(state, Kind::dict))
    fail_unsupported("a TorchScript module with constants and a custom state is not supported");
  graph.insert(state, "CONSTANTS", dict);
}

}  // namespace ckpt
