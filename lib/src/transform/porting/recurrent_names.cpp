#include "transform/porting/recurrent_names.h"

#include "base/error.h"
#include "base/text.h"
#include "transform/porting/layers.h"

namespace ckpt {
namespace {

bool is_gate_field(std::string_view field) {
  return field == "weight_ih" || field == "weight_hh" || field == "bias_ih" || field == "bias_hh";
}

}  // namespace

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

std::string RecurrentName::cell(bool both_ways) const {
  return fmt::format("{}{}.{}.{}", layer, level,
                     reverse     ? "cell_bw"
                     : both_ways ? "cell_fw"
                                 : "cell",
                     is_projection() ? "weight_ho" : field);
}

}  // namespace ckpt
