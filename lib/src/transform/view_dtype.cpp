// Viewing bits as another dtype, and the integers that seem to need it.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/annotations.h"
#include "formats/common/losses.h"
#include "model/value_text.h"
#include "sources/elementwise.h"
#include "transform/edit.h"
#include "transform/porting/layers.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

constexpr const char* kProbablyBfloat16 = "probably-bfloat16";

Setting setting_of(const DTypeView& view) {
  return {Option::view_dtype, fmt::format("{}={}", to_string(view.from), to_string(view.to))};
}

void require_viewable(const DTypeView& view) {
  if (family(view.from) == Family::quantized || family(view.to) == Family::quantized)
    fail_usage("{}: a quantized dtype goes with scales, so it cannot be viewed", setting_of(view));
  if (bit_width(view.from) != bit_width(view.to)) {
    fail_usage("{}: the sizes differ, {} and {} bits", setting_of(view), bit_width(view.from),
               bit_width(view.to), with({Option::cast_dtype}, "converts the values"));
  }
}

void apply_views(Transformation& job) {
  const std::vector<DTypeView>& views = job.options.view_dtypes;
  std::for_each(views.begin(), views.end(), require_viewable);
  const Graph& graph = job.contents.graph;
  const std::vector<Named> tensors = named_tensors(graph, job.contents.root);
  std::vector<std::optional<DType>> targets(tensors.size());
  for (const DTypeView& view : views) {
    bool used = false;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const TensorNode& tensor = graph.tensor(tensors[i].value);
      if (tensor.view.dtype != view.from || tensor.layout == Layout::untyped ||
          tensor.layout == Layout::numpy_raw || tensor.layout == Layout::blocks)
        continue;
      if (tensor.layout != Layout::dense) {
        fail_unsupported("{} is a {} tensor, whose dtype cannot be viewed", quote(tensors[i].name),
                         facts_of(graph, tensors[i].value).layout, use({Option::exclude}));
      }
      targets[i] = view.to;
      used = true;
    }
    if (used) continue;
    job.report_unmatched_rule(setting_of(view));
  }
  std::vector<Edit> edits;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::optional<DType> to = targets[i];
    if (!to) continue;
    Tensor viewed = graph.tensor(tensors[i].value).view;
    const DType from = std::exchange(viewed.dtype, *to);
    const bool makes_bools = *to == DType::boolean && from != DType::boolean;
    const auto settle = [](TensorNode& tensor) { tensor.annotations.set(kMaybeBfloat16, false); };
    edits.push_back({{i},
                     {{makes_bools ? checked_bools(viewed, tensors[i].name) : viewed, {}, settle}},
                     makes_bools ? "view as bool" : ""});
    if (*to == from) continue;
    job.decisions.push_back({tensors[i].name, "view",
                             fmt::format("the bits of {} as {}", to_string(from), to_string(*to))});
  }
  apply_edits(job.contents, tensors, std::move(edits), Option::view_dtype);
}

// A pickle that may be Paddle's has a warning of its own.
bool is_unquestioned_uint16(const Graph& graph, Value value) {
  return graph.is(value, Kind::tensor) && graph.tensor(value).view.dtype == DType::uint16 &&
         graph.tensor(value).layout == Layout::dense && !graph.tensor(value).has(kMaybeBfloat16);
}

bool is_named_like_parameter(std::string_view name) {
  const std::string_view field = last_part(name);
  return std::ranges::any_of(
      std::array{"*weight*", "*bias*", "*embed*", "kernel", "w_?*", "b_?", "*_mean", "*_var*"},
      [&](const char* glob) { return glob_matches(glob, field); });
}

// NumPy has no bfloat16, so Paddle hands out its bits as uint16, and so they get into other files.
void warn_of_bfloat16_bits(Contents& contents) {
  const Graph& graph = contents.graph;
  bool any = false;
  graph.for_each_node([&](Value value) { any = any || is_unquestioned_uint16(graph, value); });
  if (!any || std::any_of(contents.warnings.begin(), contents.warnings.end(),
                          [](const Warning& each) { return each.kind == kProbablyBfloat16; }))
    return;
  const std::string* label = find_pair(contents.metadata, "format");
  const bool from_paddle = label != nullptr && is_paddle_label(*label);
  std::vector<std::string> names;
  for (Named& tensor : named_tensors(graph, contents.root)) {
    if (is_unquestioned_uint16(graph, tensor.value) &&
        (from_paddle || is_named_like_parameter(tensor.name)))
      names.push_back(std::move(tensor.name));
  }
  if (names.empty()) return;
  contents.warn(
      kProbablyBfloat16, names[0],
      say("{}: this uint16 is probably bfloat16, which Paddle stores that way", quote_some(names),
          with({{Option::view_dtype, "uint16=bfloat16"}},
               "takes it so, and uint16=uint16 keeps integers")));
}

}  // namespace

void view_dtypes(Transformation& job) {
  const std::vector<DTypeView>& views = job.options.view_dtypes;
  if (std::none_of(views.begin(), views.end(),
                   [](const DTypeView& view) { return view.from == DType::uint16; }))
    warn_of_bfloat16_bits(job.contents);
  if (!views.empty()) apply_views(job);
}

}  // namespace ckpt
