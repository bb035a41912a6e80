#include "formats/common/program.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"

namespace ckpt {

ProgramLanguage language_of(const Companion& program) {
  const SourcePtr& bytes = program.bytes;
  const std::string head = read_string(*bytes, 0, std::min<std::uint64_t>(bytes->size(), 64));
  const bool text = std::all_of(head.begin(), head.end(), [](char c) {
    return static_cast<unsigned char>(c) >= ' ' || c == '\n' || c == '\r' || c == '\t';
  });
  return !text                         ? ProgramLanguage::paddle_protobuf
         : trim(head).starts_with('{') ? ProgramLanguage::paddle_json
                                       : ProgramLanguage::mlir;
}

const Companion* program_for(const Contents& contents, std::string_view format) {
  const Companion* program = contents.program();
  return program != nullptr && program->format == format ? program : nullptr;
}

std::string first_mismatch(const std::vector<Declaration>& declared, const Graph& graph,
                           const std::vector<Named>& tensors) {
  std::unordered_map<std::string_view, Value> by_name;
  for (const Named& tensor : tensors) by_name.emplace(tensor.name, tensor.value);
  for (const Declaration& variable : declared) {
    const auto found = by_name.find(variable.name);
    if (found == by_name.end())
      return fmt::format("its variable {} is missing", quote(variable.name));
    const TensorNode& tensor = graph.tensor(found->second);
    if (tensor.layout != Layout::dense) continue;
    const DType dtype = variable.dtype.value_or(tensor.view.dtype);
    const Shape shape = variable.shape.value_or(tensor.view.shape);
    // A negative dimension is one that the program leaves open.
    const bool fits = std::equal(
        shape.begin(), shape.end(), tensor.view.shape.begin(), tensor.view.shape.end(),
        [](std::int64_t wanted, std::int64_t actual) { return wanted < 0 || wanted == actual; });
    if (dtype != tensor.view.dtype || !fits) {
      return fmt::format("it declares {} as {}, but the tensor is {}", quote(variable.name),
                         describe(dtype, shape), describe(tensor.view.dtype, tensor.view.shape));
    }
  }
  return {};
}

}  // namespace ckpt
