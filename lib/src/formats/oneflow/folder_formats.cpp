// The two layouts that name each variable by its folder.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/oneflow/formats.h"
#include "formats/oneflow/mlir.h"
#include "formats/oneflow/variables.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

constexpr std::string_view kGraph = "oneflow-graph";

std::string_view variable_name_problem(std::string_view name) {
  if (name == kSnapshotDone || name == kPickledData || name == kGraphProgram ||
      name == kEmbeddingOptions) {
    return "OneFlow uses it for a file of its own";
  }
  if (name.starts_with(kHiddenPrefix)) return "it starts like ckpt's temporary files";
  return file_name_problem(name);
}

Abilities variable_folder_abilities() {
  return {.structure = Structure::flat_tensors,
          .dtypes = loadable_meta_dtypes(),
          .max_rank = kOneFlowMaxRank,
          .name_problem = variable_name_problem};
}

bool has_variables(Input& input) {
  const std::vector<std::string>& names = input.entries();
  return std::any_of(names.begin(), names.end(), [&](const std::string& name) {
    return is_variable_folder(input.folder(), name);
  });
}

bool is_single_variable(const Folder& folder) {
  return folder.has_file("out") && !folder.has_file(kSnapshotDone);
}

VariableWriter variables_of(const Contents& contents, const WriteRequest& request) {
  VariableWriter writer(request);
  for (const Named& tensor : named_tensors(contents.graph, contents.root)) {
    writer.add(tensor.name, contents.graph.tensor(tensor.value).view);
  }
  return writer;
}

Evidence probe_dir(Input& input) {
  if (!input.is_folder() || input.folder().has_file(kPickledData)) return Evidence::none;
  if (input.folder().has_file(kSnapshotDone)) return Evidence::content;
  return is_single_variable(input.folder()) || has_variables(input) ? Evidence::container
                                                                    : Evidence::none;
}

// The probe claims any folder with a file called `out` in or below it, as logs have.
bool is_lookalike(Input& input) {
  return probe_dir(input) == Evidence::container &&
         std::none_of(input.entries().begin(), input.entries().end(), [&](const std::string& name) {
           return input.folder().has_file(name + "/out") && input.folder().has_file(name + "/meta");
         });
}

Contents read_dir(Input& input) {
  Contents contents;
  contents.framework = Framework::oneflow;
  VariableReader reader(input, contents);
  if (is_single_variable(input.folder())) {
    contents.root = contents.graph.add_tensor(reader.read(""));
    return contents;
  }
  contents.root = reader.read_all({kSnapshotDone});
  if (!input.folder().has_file(kSnapshotDone)) {
    contents.warn("unfinished", "",
                  "the folder has no snapshot_done, so its save may be unfinished");
    if (!input.options().allow_unfinished)
      contents.unfinished.push_back({input.path(), kSnapshotDone});
  }
  return contents;
}

OutputPlan write_dir(const Contents& contents, const WriteRequest& request) {
  return variables_of(contents, request).finish(kSnapshotDone, {});
}

Evidence probe_graph(Input& input) {
  // Less than a marker: a folder that has one of those is what the marker says.
  return input.is_folder() && input.folder().has_file(kGraphProgram) ? Evidence::suffix
                                                                     : Evidence::none;
}

Contents read_graph(Input& input) {
  const Folder& folder = input.folder();
  Contents contents;
  contents.framework = Framework::oneflow;
  contents.set_companion(
      make_program(folder.path_of(kGraphProgram), folder.open(kGraphProgram), kGraph));
  if (folder.has_file(kEmbeddingOptions)) {
    contents.set_companion({std::string(kEmbeddingOptions), std::string(kGraph),
                            folder.path_of(kEmbeddingOptions), folder.open(kEmbeddingOptions)});
  }
  const std::vector<Declaration> declared = mlir_variables(read_text(*contents.program()->bytes));
  VariableReader reader(input, contents);
  for (const Declaration& variable : declared) {
    if (variable.dtype && variable.shape)
      reader.assume(variable.name, {*variable.dtype, *variable.shape});
  }
  contents.root = reader.read_all({kGraphProgram, kEmbeddingOptions});
  const std::string mismatch =
      first_mismatch(declared, contents.graph, named_tensors(contents.graph, contents.root));
  if (!mismatch.empty()) fail_damaged("the variables do not go with model.mlir: {}", mismatch);
  return contents;
}

OutputPlan write_graph(const Contents& contents, const WriteRequest& request) {
  const Companion* program = contents.program();
  if (program == nullptr || language_of(*program) != ProgramLanguage::mlir) {
    fail_unsupported("oneflow-graph needs the graph's model.mlir",
                     Remedy{"give it with", {{Option::program, "FILE"}}, ""});
  }
  const std::string mismatch =
      first_mismatch(mlir_variables(read_text(*program->bytes)), contents.graph,
                     named_tensors(contents.graph, contents.root));
  if (!mismatch.empty()) {
    fail_unsupported("the output would not load with the program {}: {}", quote(program->path),
                     mismatch);
  }
  OutputPlan plan =
      variables_of(contents, request).finish(kGraphProgram, PlannedBytes(program->bytes));
  if (const Companion* options = contents.companion(kEmbeddingOptions))
    plan.insert(plan.end() - 1, {options->role, PlannedBytes(options->bytes)});
  return plan;
}

}  // namespace

Format oneflow_dir_format() {
  FolderRules rules = oneflow_folder_rules(kSnapshotDone);
  rules.warns_of_strays = true;
  rules.is_lookalike = is_lookalike;
  rules.is_part = [](const Folder& folder, const std::string& name) {
    return folder.holds_just_files(name, {"out", "meta"});
  };
  return {.name = "oneflow-dir",
          .description = "NAME/out and NAME/meta for each variable, and snapshot_done",
          .suffixes = {"/"},
          .framework = Framework::oneflow,
          .footprint = Footprint::folder,
          .folder = rules,
          .abilities = variable_folder_abilities(),
          .probe = probe_dir,
          .read = read_dir,
          .write = write_dir};
}

Format oneflow_graph_format() {
  return {.name = kGraph,
          .description = "model.mlir and variable folders",
          .framework = Framework::oneflow,
          .footprint = Footprint::folder,
          .folder = oneflow_folder_rules(kGraphProgram),
          .abilities = variable_folder_abilities(),
          .options = {Option::program},
          .needs_more_than_values = true,
          .probe = probe_graph,
          .read = read_graph,
          .write = write_graph};
}

}  // namespace ckpt
