#include "formats/oneflow/variables.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/text.h"
#include "storage/path.h"
#include "storage/remote/reading/prefetch.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

bool is_variable_file(std::string_view name) {
  return name == "out" || name == "meta";
}

// A name with slashes is saved as folders within folders. Links could go on for ever.
constexpr int kDeepestScope = 16;

// Another checkpoint's variables are not this one's, and a file called `out` could be anybody's.
bool may_be_scope(const Folder& root, const std::string& name) {
  return root.type(name) == PathType::folder &&
         std::count(name.begin(), name.end(), '/') < kDeepestScope &&
         !root.has_file(join_path(name, kSnapshotDone)) &&
         !root.has_file(join_path(name, kPickledData)) &&
         !root.has_file(join_path(name, kGraphProgram));
}

bool is_complete_variable(const Folder& root, const std::string& name) {
  return root.has_file(name + "/out") && root.has_file(name + "/meta");
}

/// What lies in and below one entry of a checkpoint's folder.
struct EntryListing {
  std::vector<std::string> variables;
  std::vector<std::string> others;
};

// `described` says whether the user has named a variable that has no `meta`.
void list_entry(const Folder& root, const std::string& name, bool is_variable,
                const std::function<bool(const std::string&)>& described, EntryListing& found) {
  if (!is_variable && !may_be_scope(root, name)) return found.others.push_back(name);
  const std::size_t variables_before = found.variables.size();
  const std::size_t others_before = found.others.size();
  if (is_variable) found.variables.push_back(name);
  for (const std::string& file : root.names_in(name)) {
    const std::string path = join_path(name, file);
    if (is_variable && is_variable_file(file) && root.has_file(path)) continue;
    const bool nested =
        is_complete_variable(root, path) || (described(path) && is_variable_folder(root, path));
    list_entry(root, path, nested, described, found);
  }
  if (found.variables.size() > variables_before) return;
  found.others.resize(others_before);
  found.others.push_back(name);
}

std::vector<std::string> own_entries(const Folder& root, const Format& /*format*/) {
  const bool marked = root.has_file(kSnapshotDone) || root.has_file(kPickledData);
  std::vector<std::string> entries;
  bool described = marked;
  for (const std::string& name : root.names()) {
    if ((name == kSnapshotDone || name == kPickledData) && root.has_file(name))
      entries.push_back(name);
    const bool is_variable = is_variable_folder(root, name);
    if (!is_variable && !marked) continue;
    EntryListing found;
    list_entry(
        root, name, is_variable, [](const std::string&) { return false; }, found);
    const bool complete =
        std::any_of(found.variables.begin(), found.variables.end(),
                    [&](const std::string& each) { return is_complete_variable(root, each); });
    if (!found.others.empty() && complete) {
      fail_usage(
          "replacing the checkpoint would delete {}, which is not part of it; move that first",
          quote(found.others[0]));
    }
    if (found.others.empty()) entries.push_back(name);
    described = described || complete;
  }
  // With neither a marker nor a `meta`, files called `out` could be anybody's.
  if (!described) return {};
  for (const std::string_view name : {kEmbeddingOptions, kGraphProgram}) {
    if (!marked && root.has_file(kGraphProgram) && root.has_file(name)) entries.emplace_back(name);
  }
  return entries;
}

Tensor typed(const VariableMeta& meta, SourcePtr data) {
  const std::uint64_t needed = byte_size(meta.dtype, meta.shape);
  if (meta.dtype == DType::bfloat16 && needed > 0 && data->size() == 2 * needed) {
    return narrowed_to_bfloat16(make_tensor(DType::float32, meta.shape, std::move(data)));
  }
  if (data->size() != needed) {
    fail_damaged("its out file has the wrong size{}: {} bytes, where {} takes {}",
                 data->size() < needed ? " (truncated)" : "", data->size(),
                 describe(meta.dtype, meta.shape), needed);
  }
  return make_tensor(meta.dtype, meta.shape, std::move(data));
}

}  // namespace

bool is_variable_folder(const Folder& root, const std::string& name) {
  return root.has_file(name + "/out") || root.has_file(name + "/meta");
}

Tensor narrowed_to_bfloat16(Tensor widened) {
  widened.dtype = DType::bfloat16;
  widened.offset = 2 * widened.offset + 1;
  for (std::int64_t& stride : widened.strides) stride *= 2;
  return widened;
}

VariableReader::VariableReader(const Input& input, Contents& contents)
    : root_(input.folder()), contents_(contents) {
  if (!input.options().spec.empty()) spec_ = read_spec(input.options().spec);
}

const VariableMeta& VariableReader::meta_in(const std::string& path) {
  const std::string text = read_text(*root_.open(path));
  auto found = parsed_.find(text);
  if (found == parsed_.end()) found = parsed_.emplace(text, parse_meta(text)).first;
  return found->second;
}

TensorNode VariableReader::read(const std::string& folder) {
  const std::string name = folder.empty() ? "tensor" : folder;
  return in_tensor(name, [&] {
    const std::string out = join_path(folder, "out");
    if (!root_.has_file(out)) fail_damaged("its data file, {}, is missing", quote(out));
    if (root_.has_file(join_path(folder, "meta"))) return read_with_meta(folder);
    const std::string own_name = base_name(root_.path());
    return read_without_meta(folder.empty() && spec_.contains(own_name) ? own_name : name,
                             root_.open(out));
  });
}

TensorNode VariableReader::read_with_meta(const std::string& folder) {
  const VariableMeta& meta = meta_in(join_path(folder, "meta"));
  const std::string name = folder.empty() ? "tensor" : folder;
  const auto given = spec_.find(name);
  if (given != spec_.end() &&
      (given->second.dtype != meta.dtype || given->second.shape != meta.shape)) {
    contents_.warn(
        "spec-ignored", name,
        say("the spec has {} as {}, but it is read as its meta file says: {}", quote(name),
            describe(given->second.dtype, given->second.shape), describe(meta.dtype, meta.shape)));
  }
  return {.view = typed(meta, root_.open(join_path(folder, "out")))};
}

TensorNode VariableReader::read_without_meta(const std::string& name, SourcePtr data) {
  if (const auto given = spec_.find(name); given != spec_.end()) {
    try {
      return {.view = typed(given->second, std::move(data))};
    } catch (const Error& error) {
      fail_usage("{} does not fit: {}", Option::spec, cause_of(error));
    }
  }
  if (const auto known = assumed_.find(name); known != assumed_.end()) {
    return {.view = typed(known->second, std::move(data))};
  }
  const auto size = static_cast<std::int64_t>(data->size());
  return {.view = make_tensor(DType::uint8, {size}, std::move(data)), .layout = Layout::untyped};
}

Value VariableReader::read_all(const std::set<std::string_view>& expected) {
  Graph& graph = contents_.graph;
  const Value dict = graph.add_dict();
  std::vector<std::string> untyped;
  const std::vector<std::string> names = root_.names();
  Prefetcher metas =
      prefetch_heads(root_, names.size(), [&](std::size_t item) { return names[item] + "/meta"; });
  for (const std::string& name : names) {
    metas.reach(static_cast<std::size_t>(&name - names.data()));
    // The usual case, which spares a look at each file.
    if (root_.holds_just_files(name, {"out", "meta"})) {
      graph.insert(dict, name,
                   graph.add_tensor(in_tensor(name, [&] { return read_with_meta(name); })));
      continue;
    }
    if (expected.contains(name)) continue;
    // The pieces of a split variable, which an old writer could leave behind.
    const bool is_piece = name.starts_with("tmp-part-") && !root_.has_file(name + "/meta");
    EntryListing found;
    list_entry(
        root_, name, !is_piece && is_variable_folder(root_, name),
        [&](const std::string& path) { return spec_.contains(path) || assumed_.contains(path); },
        found);
    Prefetcher nested = prefetch_heads(root_, found.variables.size(), [&](std::size_t item) {
      return found.variables[item] + "/meta";
    });
    for (const std::string& variable : found.variables) {
      nested.reach(static_cast<std::size_t>(&variable - found.variables.data()));
      const Value tensor = graph.add_tensor(read(variable));
      graph.insert(dict, variable, tensor);
      if (graph.tensor(tensor).layout == Layout::untyped) untyped.push_back(variable);
    }
    for (const std::string& other : found.others) warn_of_stray(contents_, other);
  }
  if (!untyped.empty()) {
    contents_.warn("no-meta", untyped[0],
                   say("no meta file gives the dtype and shape of {}", quote_some(untyped),
                       with({{Option::spec, "FILE"}}, "can")));
  }
  return dict;
}

void VariableWriter::add(const std::string& folder, const Tensor& tensor) {
  if (needs_oneflow_1(tensor.dtype) && warned_of_.insert(tensor.dtype).second) {
    request_.warnings.push_back(
        {"newer-framework", "",
         fmt::format("{} tensors need OneFlow 1.0 or later to load", to_string(tensor.dtype))});
  }
  std::string& text = texts_[{tensor.dtype, tensor.shape}];
  if (text.empty()) text = meta_text({tensor.dtype, tensor.shape});
  plan_.push_back({folder + "/out", PlannedBytes(dense_bytes(tensor))});
  plan_.push_back({folder + "/meta", PlannedBytes(text)});
}

OutputPlan VariableWriter::finish(std::string_view name, PlannedBytes content) {
  plan_.push_back({std::string(name), std::move(content)});
  return std::move(plan_);
}

FolderRules oneflow_folder_rules(std::string_view marker) {
  return {.own_entries = own_entries, .marker = marker};
}

}  // namespace ckpt
