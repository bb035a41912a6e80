#include "formats/gguf/format.h"

#include "base/limits.h"
#include "base/text.h"
#include "formats/gguf/file.h"
#include "formats/gguf/gathering.h"
#include "model/facts/key_table.h"
#include "model/names.h"
#include "sources/elementwise.h"

namespace ckpt::gguf {
namespace {

Evidence probe(Input& input) {
  if (input.head().starts_with(kMagic)) return Evidence::content;
  // A file with no other claim on it is most likely a damaged one of these.
  return input.is_file() && input.has_suffix(".gguf") ? Evidence::container : Evidence::none;
}

std::string_view problem_at_any_length(std::string_view name) {
  if (name.empty()) return "it is empty";
  if (name == kKeyTable) return "the file's keys go by it";
  return name.find('\0') == std::string_view::npos ? "" : "it has a NUL, where ggml would end it";
}

std::string_view name_problem(std::string_view name) {
  return name.size() > kLongestTensorName ? "it has more than 63 bytes"
                                          : problem_at_any_length(name);
}

std::string_view leaf_problem(const Graph& graph, Value tensor) {
  return has_no_rows(graph.tensor(tensor).view.shape) ? "tensors without rows, which crash ggml"
                                                      : "";
}

std::optional<Format> as_wide_as_its_source(const Contents& contents) {
  if (!contents.came_from("gguf")) return std::nullopt;
  for (const Named& each : named_tensors(contents.graph, contents.root)) {
    const TensorNode& tensor = contents.graph.tensor(each.value);
    if (is_past_limits(each.name, tensor.view.shape) &&
        tensor.annotations.text(kPastLimits) != each.name)
      return std::nullopt;
  }
  Format format = gguf_format();
  format.abilities.max_rank = limits::kRank;
  format.abilities.name_problem = problem_at_any_length;
  format.abilities.leaf_problem = nullptr;
  return format;
}

std::optional<Contents> adapt(const Contents& contents, const WriteRequest& request) {
  return with_gathered_keys(contents, request.warnings);
}

void warn_for_llama_cpp(const Contents& contents, const WriteRequest& request) {
  const Graph& graph = contents.graph;
  if (graph.find(key_table_of(contents), "general.architecture") == kAbsent) {
    return request.warnings.push_back(
        {"no-architecture", "",
         "there is no key general.architecture, so llama.cpp will not take the file for a model"});
  }
  std::vector<std::string> vectors;
  for (Named& each : named_tensors(graph, contents.root)) {
    const Tensor& view = graph.tensor(each.value).view;
    if (view.shape.size() == 1 && view.dtype != DType::float32 && is_inexact(view.dtype) &&
        cast_outcome(view))
      vectors.push_back(std::move(each.name));
  }
  if (vectors.empty()) return;
  request.warnings.push_back(
      make_warning("cast-vectors", vectors[0],
                   say("llama.cpp needs norms and biases in float32, and these are cast: {}",
                       quote_some(vectors),
                       Remedy{"a last", {{Option::cast, "GLOB=f32"}}, "keeps them as they are"})));
}

OutputPlan write(const Contents& contents, const WriteRequest& request) {
  return single_file(request, plan_file(contents));
}

}  // namespace
}  // namespace ckpt::gguf

namespace ckpt {

Format gguf_format() {
  return {.name = "gguf",
          .description = "llama.cpp's file, or a set of its parts",
          .suffixes = {".gguf"},
          .abilities = {.dtypes = dtypes_in(gguf::kPlainTypes),
                        .layouts = {Layout::dense, Layout::blocks},
                        .max_rank = gguf::kHighestRank,
                        .holds_key_table = true,
                        .name_problem = gguf::name_problem,
                        .leaf_problem = gguf::leaf_problem},
          .probe = gguf::probe,
          .read = gguf::read_set,
          .wider_variant = gguf::as_wide_as_its_source,
          .adapt = gguf::adapt,
          .add_warnings = gguf::warn_for_llama_cpp,
          .write = gguf::write};
}

}  // namespace ckpt
