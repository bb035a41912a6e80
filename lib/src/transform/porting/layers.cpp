#include "transform/porting/layers.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "kernels/cast.h"
#include "sources/basic.h"
#include "sources/generated.h"

namespace ckpt {

bool ports(Preset preset) {
  return preset == Preset::torch_to_paddle || preset == Preset::paddle_to_torch;
}

std::string layer_of(std::string_view name) {
  return std::string(name.substr(0, name.rfind('.') + 1));
}

std::string parent_layer(std::string_view layer) {
  return layer_of(without_suffix(layer, "."));
}

std::string own_name_of(std::string_view layer) {
  return std::string(last_part(without_suffix(layer, ".")));
}

std::string_view layer_type(std::string_view internal_name) {
  const std::size_t field = internal_name.rfind(".w_");
  if (field == std::string_view::npos) return {};
  const std::string_view layer = last_part(internal_name.substr(0, field));
  const std::size_t number = layer.rfind('_');
  if (number == std::string_view::npos || !parse_integer(layer.substr(number + 1))) return {};
  return layer.substr(0, number);
}

bool holds_floats(const TensorNode& tensor) {
  const DType dtype = tensor.view.dtype;
  return tensor.layout == Layout::dense && tensor.view.storage && !tensor.outsized &&
         (dtype == DType::float64 || dtype == DType::float32 || dtype == DType::float16 ||
          dtype == DType::bfloat16);
}

bool is_all_zeros(const TensorNode& tensor) {
  return holds_floats(tensor) &&
         have_same_data(tensor.view, zeros_tensor(tensor.view.dtype, tensor.view.shape));
}

bool is_all_ones(const TensorNode& tensor) {
  return holds_floats(tensor) &&
         have_same_data(tensor.view, ones_tensor(tensor.view.dtype, tensor.view.shape));
}

Norms norms_of(const Tensor& tensor) {
  constexpr std::uint64_t kAtOnce = 4096;
  const SourcePtr bytes = dense_bytes(tensor);
  const std::uint64_t count = element_count(tensor.shape);
  const std::size_t size = item_size(tensor.dtype);
  std::vector<std::byte> raw(kAtOnce * size);
  std::vector<double> values(kAtOnce);
  double squares = 0;
  double largest = 0;
  for (std::uint64_t first = 0; first < count; first += kAtOnce) {
    const std::size_t now = std::min(kAtOnce, count - first);
    bytes->read(first * size, std::span(raw).first(now * size));
    widen_to_double(tensor.dtype, raw.data(), values.data(), now);
    for (const double value : std::span(values).first(now)) {
      squares += value * value;
      largest = std::max(largest, std::abs(value));
    }
  }
  return {std::sqrt(squares), largest};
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

bool TensorsByName::has_layer(const std::string& layer) const {
  const auto first = tensors_.lower_bound(layer);
  return first != tensors_.end() && first->first.starts_with(layer);
}

std::vector<std::string> TensorsByName::names_in(const std::string& layer) const {
  std::vector<std::string> names;
  for (auto each = tensors_.lower_bound(layer);
       each != tensors_.end() && each->first.starts_with(layer); ++each)
    names.push_back(each->first);
  return names;
}

std::set<std::string> TensorsByName::children_of(const std::string& layer) const {
  std::set<std::string> children;
  for (const std::string& name : names_in(layer))
    children.insert(name.substr(layer.size(), name.find('.', layer.size()) - layer.size()));
  return children;
}

}  // namespace ckpt
