// The two layouts that are a pickle: tensors are inside it, or in folders beside it.
#include <functional>

#include "base/error.h"
#include "base/text.h"
#include "codecs/pickle_writer.h"
#include "codecs/python_values.h"
#include "formats/common/annotations.h"
#include "formats/common/pickled.h"
#include "formats/oneflow/formats.h"
#include "formats/oneflow/variables.h"
#include "kernels/cast.h"
#include "model/expect.h"
#include "sources/elementwise.h"
#include "storage/path.h"
#include "storage/remote/reading/prefetch.h"

namespace ckpt {
namespace {

constexpr std::string_view kInternal = "oneflow._oneflow_internal";
constexpr std::string_view kMagicKey = "__oneflow__";

bool is_parameter(const Graph& graph, Value value) {
  return is_call(graph, value, "oneflow.nn", "Parameter") ||
         is_call(graph, value, "oneflow._oneflow_internal.nn", "Parameter");
}

bool is_tensor(const Graph& graph, Value value) {
  return is_call(graph, value, "oneflow", "Tensor") || is_call(graph, value, kInternal, "Tensor") ||
         is_parameter(graph, value);
}

bool has_wrapper(const Graph& graph, Value root) {
  return graph.find(root, "protocol_version") != kAbsent && graph.find(root, "data") != kAbsent;
}

void lift_tensors(Contents& contents, const std::function<TensorNode(Value state)>& from_state) {
  Graph& graph = contents.graph;
  if (has_wrapper(graph, contents.root)) {
    const std::int64_t version =
        expect_integer(graph, graph.find(contents.root, "protocol_version"), "protocol_version");
    if (version != 1) fail_unsupported("OneFlow's protocol_version {} is not supported", version);
    graph.for_each_entry(contents.root, [&](Value key, Value) {
      const std::string name = key_label(graph, key, 0);
      if (name == "protocol_version" || name == "data" || name == kMagicKey) return;
      contents.warn(
          "stray-value", name,
          fmt::format("{} stands beside OneFlow's data, not in it, and is ignored", quote(name)));
    });
    contents.root = graph.find(contents.root, "data");
  }
  graph.for_each_node([&](Value value) {
    if (is_call(graph, value, "oneflow", "Size")) lift_size(graph, value);
    if (!is_tensor(graph, value)) return;
    TensorNode tensor =
        from_state(expect_dict(graph, graph.part(value, Part::state), "a tensor's state"));
    tensor.parameter = tensor.requires_grad = is_parameter(graph, value);
    graph.replace(value, graph.add_tensor(std::move(tensor)));
  });
  finish_pickled(contents, Framework::oneflow);
}

// The state's dtype wins over that of its array, as it does when OneFlow loads.
Tensor inline_tensor(const Graph& graph, Value state) {
  const Value array = graph.find(state, "data");
  if (!graph.is(array, Kind::tensor)) {
    if (graph.find(state, "path") == kAbsent) fail_damaged("a tensor's state holds no array");
    fail_usage("this pickle's tensors are in folders beside it; name the folder around it");
  }
  const Tensor& stored = graph.tensor(array).view;
  const Value type = graph.find(state, "dtype");
  if (!graph.is(type, Kind::object)) fail_damaged("a tensor's state has no dtype");
  const DType dtype =
      dtype_of_oneflow_number(expect_integer(graph, graph.part(type, Part::state), "a dtype"));
  if (dtype == DType::bfloat16 && stored.dtype == DType::float32)
    return narrowed_to_bfloat16(stored);
  if (dtype != stored.dtype && !can_cast(stored.dtype, dtype)) {
    fail_damaged("a {} tensor holds a {} array", to_string(dtype), to_string(stored.dtype));
  }
  return cast_tensor(stored, dtype, {});
}

Evidence probe_file(Input& input) {
  const Contents* pickle = input.pickle();
  if (pickle == nullptr) return Evidence::none;
  bool found = pickle->graph.find(pickle->root, kMagicKey) != kAbsent;
  pickle->graph.for_each_node(
      [&](Value value) { found = found || is_tensor(pickle->graph, value); });
  return found ? Evidence::content : Evidence::none;
}

Contents read_file(Input& input) {
  Contents contents = input.take_pickle();
  bool global = false;
  lift_tensors(contents, [&](Value state) {
    global = global || contents.graph.find(state, "placement") != kAbsent;
    return TensorNode{.view = inline_tensor(contents.graph, state)};
  });
  if (global) {
    contents.warn("placement-lost", "",
                  "global tensors are read whole; a rewrite leaves out their placement and sbp");
  }
  return contents;
}

Evidence probe_external(Input& input) {
  return input.is_folder() && input.folder().has_file(kPickledData) ? Evidence::content
                                                                    : Evidence::none;
}

// In the order in which they are lifted.
std::vector<std::string> tensor_paths(const Graph& graph) {
  std::vector<std::string> paths;
  graph.for_each_node([&](Value value) {
    if (!is_tensor(graph, value)) return;
    const Value path = graph.find(graph.part(value, Part::state), "path");
    if (graph.is(path, Kind::string)) paths.emplace_back(graph.text(path));
  });
  return paths;
}

Contents read_external(Input& input) {
  const Folder& folder = input.folder();
  Contents contents = in_file(folder.path_of(kPickledData), [&] {
    const SourcePtr file = folder.open(kPickledData);
    if (file->size() == 0) fail_damaged("the file is empty");
    return read_pickle_file(file);
  });
  if (!has_wrapper(contents.graph, contents.root))
    fail_damaged("pickled_data lacks OneFlow's protocol_version and data");
  VariableReader reader(input, contents);
  std::map<std::string, TensorNode> variables;
  std::set<std::string> used = {std::string(kPickledData)};
  const std::vector<std::string> paths =
      is_remote_folder(folder) ? tensor_paths(contents.graph) : std::vector<std::string>();
  Prefetcher metas = prefetch_heads(
      folder, paths.size(), [&](std::size_t item) { return join_path(paths[item], "meta"); });
  std::size_t count = 0;
  lift_tensors(contents, [&](Value state) {
    metas.reach(count++);
    const std::string path(
        expect_string(contents.graph, contents.graph.find(state, "path"), "a tensor's path"));
    if (!stays_inside(path))
      fail_damaged("the tensor path {} leads outside the checkpoint", quote(path));
    used.insert(path.substr(0, path.find('/')));
    const auto known = variables.find(path);
    return known != variables.end() ? known->second
                                    : variables.emplace(path, reader.read(path)).first->second;
  });
  for (const std::string& name : folder.names()) {
    if (used.contains(name)) continue;
    if (is_variable_folder(folder, name)) {
      contents.warn("stale-tensor", name,
                    fmt::format("the tensor folder {} is stale: an earlier save left it, and "
                                "pickled_data does not use it",
                                quote(name)));
    } else {
      warn_of_stray(contents, name);
    }
  }
  return contents;
}

/// With `variables`, tensors go to folders; without, into the pickle.
class OneFlowPickler final : public PickleWriter {
 public:
  OneFlowPickler(const Contents& contents, const WriteRequest& request, VariableWriter* variables)
      : PickleWriter(contents.graph, contents.root, Framework::oneflow, request.protocol(),
                     request.runtime),
        variables_(variables) {}

 private:
  template <class Write>
  void write_with_state(std::string_view module, std::string_view name, Write&& write_state) {
    out().symbol(module, name);
    out().op(Op::empty_tuple);
    out().op(Op::newobj);
    write_state();
    out().op(Op::build);
  }

  template <class Write>
  void write_dict_of(Write&& write_entries) {
    out().op(Op::empty_dict);
    out().op(Op::mark);
    write_entries();
    out().op(Op::setitems);
  }

  void write_root(Value root) override {
    write_dict_of([&] {
      out().string("protocol_version");
      out().integer(1);
      out().string(kMagicKey);
      out().op(Op::none);
      out().string("data");
      write(root);
    });
  }

  void write_tensor(Value value) override {
    const TensorNode& tensor = graph().tensor(value);
    if (tensor.has(kBareArray) && is_native(value) && tensor.view.dtype != DType::bfloat16)
      return write_array(tensor.view);
    // A loaded Parameter always asks for gradients, which is fatal for other dtypes.
    const bool parameter = tensor.parameter && family(tensor.view.dtype) == Family::floating;
    out().shared("tensor " + view_key(tensor.view), [&] {
      write_with_state(
          parameter ? "oneflow.nn" : "oneflow", parameter ? "Parameter" : "Tensor", [&] {
            write_dict_of([&] {
              variables_ != nullptr ? write_path(tensor.view) : write_inline(tensor.view);
            });
          });
    });
  }

  void write_path(const Tensor& tensor) {
    const std::string folder = fmt::format("tensor_{}", folders_++);
    variables_->add(folder, tensor);
    out().string("path");
    out().string(folder);
  }

  void write_inline(const Tensor& tensor) {
    const Tensor stored =
        tensor.dtype == DType::bfloat16 ? cast_tensor(tensor, DType::float32, {}) : tensor;
    out().string("data");
    out().ndarray(stored.dtype, stored.shape, dense_bytes(stored));
    out().string("dtype");
    out().shared(fmt::format("oneflow {}", to_string(tensor.dtype)), [&] {
      write_with_state(kInternal, "dtype", [&] { out().integer(oneflow_number(tensor.dtype)); });
    });
    out().string("device");
    out().string("cpu");
  }

  VariableWriter* variables_;
  std::size_t folders_ = 0;
};

OutputPlan write_file(const Contents& contents, const WriteRequest& request) {
  return single_file(request, OneFlowPickler(contents, request, nullptr).dump());
}

OutputPlan write_external(const Contents& contents, const WriteRequest& request) {
  VariableWriter variables(request);
  PlannedBytes pickle = OneFlowPickler(contents, request, &variables).dump();
  return variables.finish(kPickledData, std::move(pickle));
}

Abilities pickled_abilities(std::vector<DType> dtypes) {
  return {.structure = Structure::python_objects,
          .dtypes = std::move(dtypes),
          .max_rank = kOneFlowMaxRank,
          .shares_ties = true,
          .needs_distinct_names = false};
}

}  // namespace

Format oneflow_external_format() {
  return {.name = "oneflow-external",
          .description = "pickled_data and tensor folders",
          .framework = Framework::oneflow,
          .footprint = Footprint::folder,
          .folder = oneflow_folder_rules(kPickledData),
          .abilities = pickled_abilities(loadable_meta_dtypes()),
          .protocols = {2, 3, 4},
          .options = {Option::protocol},
          .probe = probe_external,
          .read = read_external,
          .write = write_external};
}

Format oneflow_file_format() {
  std::vector<DType> dtypes = loadable_meta_dtypes();
  dtypes.push_back(DType::bfloat16);
  return {.name = "oneflow-file",
          .description = "one pickle, as flow.save writes from OneFlow 1.0",
          .framework = Framework::oneflow,
          .abilities = pickled_abilities(std::move(dtypes)),
          .protocols = {2, 3, 4},
          .options = {Option::protocol},
          .probe = probe_file,
          .read = read_file,
          .write = write_file};
}

}  // namespace ckpt
