#include "formats/oneflow/mlir.h"

#include "base/text.h"
#include "formats/oneflow/meta.h"

namespace ckpt {
namespace {

std::optional<std::string_view> between(std::string_view line, std::string_view opening,
                                        char closing) {
  const std::size_t start = line.find(opening);
  if (start == std::string_view::npos) return std::nullopt;
  line.remove_prefix(start + opening.size());
  return line.substr(0, line.find(closing));
}

// "3 : si64, 4 : si64"
std::optional<Shape> shape_from(std::string_view list) {
  Shape shape;
  if (trim(list).empty()) return shape;
  for (const std::string_view item : split(list, ',')) {
    const auto dimension = parse_integer(trim(item.substr(0, item.find(':'))));
    if (!dimension) return std::nullopt;
    shape.push_back(*dimension);
  }
  return shape;
}

}  // namespace

// OneFlow prints one operation to a line, and only three of its attributes matter here.
std::vector<Declaration> mlir_variables(std::string_view text) {
  std::vector<Declaration> variables;
  for (const std::string_view line : split(text, '\n')) {
    if (line.find("\"oneflow.variable\"") == std::string_view::npos) continue;
    const auto name = between(line, "op_name = \"", '"');
    if (!name) continue;
    Declaration& variable = variables.emplace_back(Declaration{std::string(*name)});
    if (const auto list = between(line, " shape = [", ']')) variable.shape = shape_from(*list);
    if (const auto number = parse_integer(between(line, "data_type = ", ' ').value_or(""))) {
      variable.dtype = dtype_of_oneflow_number(*number);
    }
  }
  return variables;
}

}  // namespace ckpt
