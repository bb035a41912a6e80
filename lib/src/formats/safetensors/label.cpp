#include "formats/safetensors/label.h"

#include "formats/common/losses.h"

namespace ckpt {
namespace {

// Loaders go by the label, which is the source's or else "pt". Unset if it fits the weights.
std::optional<Message> label_problem(const Contents& contents) {
  const std::string* kept = find_pair(contents.metadata, "format");
  const std::string label = kept != nullptr ? *kept : "pt";
  if (contents.ported_to == Framework::torch && is_paddle_label(label)) {
    return say("the weights are ported to torch, but keep the label format={}", label,
               with({{Option::metadata, "format=pt"}}, "changes it"));
  }
  if (label != "pt" || layout_of(contents) != Framework::paddle) return std::nullopt;
  Message message = say("Paddle's weights get torch's label, format=pt",
                        use({{Option::metadata, "format=np"}}, "for PaddleNLP"));
  if (contents.ported_to == Framework::none)
    message += with({{Option::preset, "paddle-to-torch"}}, "for torch");
  return message += with({{Option::metadata, "format=pt"}}, "to keep it");
}

}  // namespace

void warn_of_label(const Contents& contents, const WriteRequest& request) {
  const auto problem = label_problem(contents);
  if (!problem || request.options.metadata.contains("format")) return;
  const Graph& graph = contents.graph;
  bool has_weights = false;
  graph.for_each_reachable(contents.root, [&](Value value) {
    has_weights |= graph.is(value, Kind::tensor) && graph.tensor(value).view.shape.size() >= 2;
  });
  if (has_weights) request.warnings.push_back(make_warning("format-label", "", *problem));
}

}  // namespace ckpt
