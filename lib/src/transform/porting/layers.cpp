#include "transform/porting/layers.h"

#include "base/error.h"
#include "base/text.h"

namespace ckpt {
namespace {

bool is_gate_field(std::string_view field) {
  return field == "weight_ih" || field == "weight_hh" || field == "bias_ih" || field == "bias_hh";
}

}  // namespace

bool ports(Preset preset) {
  return preset == Preset::torch_to_paddle || preset == Preset::paddle_to_torch;
}

std::string layer_of(std::string_view name) {
  return std::string(name.substr(0, name.rfind('.') + 1));
}

TensorsByName::TensorsByName(const Contents& contents) {
  for (Named& tensor : named_tensors(contents.graph, contents.root))
    tensors_.emplace(std::move(tensor.name), &contents.graph.tensor(tensor.value));
}

TensorsByName::TensorsByName(const Checkpoint* checkpoint) {
  if (checkpoint != nullptr) *this = TensorsByName(contents_of(*checkpoint));
}

const TensorNode* TensorsByName::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : found->second;
}

Shape TensorsByName::shape_of(const std::string& name) const {
  const TensorNode* tensor = find(name);
  return tensor == nullptr ? Shape{} : tensor->view.shape;
}

std::optional<RecurrentName> RecurrentName::from_flat(std::string_view name) {
  const std::string forward = without_suffix(last_part(name), "_reverse");
  const std::size_t mark = forward.rfind("_l");
  if (mark == std::string::npos) return std::nullopt;
  const std::string field = forward.substr(0, mark);
  const auto level = parse_integer(forward.substr(mark + 2));
  if (!level || !(is_gate_field(field) || field == "weight_hr")) return std::nullopt;
  return RecurrentName{layer_of(name), field, *level, name.ends_with("_reverse")};
}

std::optional<RecurrentName> RecurrentName::from_cell(std::string_view name) {
  const std::string_view field = last_part(name);
  if (!is_gate_field(field) && field != "weight_ho") return std::nullopt;
  const std::string cell = without_suffix(layer_of(name), ".");
  const std::string_view kind = last_part(cell);
  const std::string numbered = without_suffix(layer_of(cell), ".");
  const auto level = parse_integer(last_part(numbered));
  if (!level || (kind != "cell" && kind != "cell_fw" && kind != "cell_bw")) return std::nullopt;
  return RecurrentName{layer_of(numbered), std::string(field == "weight_ho" ? "weight_hr" : field),
                       *level, kind == "cell_bw"};
}

std::string RecurrentName::flat() const {
  return fmt::format("{}{}_l{}{}", layer, field, level, reverse ? "_reverse" : "");
}

std::string RecurrentName::cell(const TensorsByName& own) const {
  const bool both_ways = own.has(RecurrentName{layer, field, level, true}.flat());
  return fmt::format("{}{}.{}.{}", layer, level,
                     reverse     ? "cell_bw"
                     : both_ways ? "cell_fw"
                                 : "cell",
                     is_projection() ? "weight_ho" : field);
}

std::string ported_projection(const std::string& name, bool to_paddle, const TensorsByName& own,
                              const TensorsByName& reference) {
  const auto parts = to_paddle ? RecurrentName::from_flat(name) : RecurrentName::from_cell(name);
  if (!parts || !parts->is_projection()) return {};
  const std::string ported = to_paddle ? parts->cell(own) : parts->flat();
  if (!reference.empty()) return reference.has(ported) ? ported : "";
  // Without torch's names beside them, Paddle's cells may be single ones in a list.
  const RecurrentName gates{parts->layer, "weight_ih", parts->level, parts->reverse};
  return to_paddle || own.has(gates.flat()) ? ported : "";
}

}  // namespace ckpt
