// From an adapter's pairs to updates of the base's weights.
#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "sources/basic.h"
#include "sources/views.h"
#include "transform/lora/changes.h"
#include "transform/lora/known_names.h"
#include "transform/lora/orientation.h"

namespace ckpt::lora {
namespace {

// All axes after the first become one.
Tensor as_matrix(const Tensor& tensor) {
  if (tensor.shape.size() == 2) return tensor;
  const auto columns = element_count({tensor.shape.begin() + 1, tensor.shape.end()});
  return reshape(tensor, {tensor.shape[0], static_cast<std::int64_t>(columns)});
}

std::string find_weight(const BaseModel& base, const AdaptedLayer& layer) {
  const std::string weight = layer.module + ".weight";
  if (const auto name = base.name_on_disk(weight)) return *name;
  if (const auto name = base.name_on_disk(layer.module + ".in_proj_weight")) return *name;
  base.fail_missing(weight);
}

Change& open_change(Merge& merge, const std::string& name) {
  merge.base.require_plain(name);
  auto entry = merge.changes.find(name);
  if (entry == merge.changes.end())
    entry = merge.changes.emplace(name, Change{merge.base.find(name)->node->view}).first;
  const DType dtype = entry->second.start.dtype;
  if (family(dtype) != Family::floating || item_size(dtype) == 1) {
    fail_usage("it changes {}, which is {} in the base", quote(name), to_string(dtype),
               use({{Option::dequantize, "DTYPE"}}, "if that is quantized"));
  }
  return entry->second;
}

// The shape of B × A.
Shape shape_of_product(const AdaptedLayer& layer) {
  Shape shape = layer.a.shape;
  shape[0] = layer.b.shape[0];
  return shape;
}

void require_fit(const std::string& name, const Shape& shape, const AdaptedLayer& layer) {
  const Shape product = shape_of_product(layer);
  const Shape turned(product.rbegin(), product.rend());
  if ((!layer.is_embedding && shape == product) || (product.size() == 2 && shape == turned)) return;
  fail_usage("its product for {} is {}, but that weight is {}, so it was made for another model",
             quote(name), format_shape(layer.is_embedding ? turned : product), format_shape(shape));
}

void set_update(Change& change, const std::string& name, LowRankUpdate update, std::string how) {
  if (change.update) fail_usage("two of its layers change {}", quote(name));
  change.update = std::move(update);
  change.how = std::move(how);
}

void update_weight(Change& change, const std::string& name, const AdaptedLayer& layer,
                   bool is_transposed) {
  const Tensor a = as_matrix(layer.a);
  const Tensor b = as_matrix(layer.b);
  set_update(change, name,
             {is_transposed ? transposed(a) : b, is_transposed ? transposed(b) : a, layer.scale,
              layer.magnitude, is_transposed},
             fmt::format("plus {:g} * B A of rank {}{}{}", layer.scale, a.shape[0],
                         is_transposed ? ", transposed" : "",
                         layer.magnitude ? ", with DoRA's magnitudes" : ""));
}

void update_bias(Merge& merge, const std::string& weight, const AdaptedLayer& layer,
                 const Tensor& bias) {
  const std::string name = path_below(parent_of(weight), "bias");
  if (merge.base.find(name) == nullptr) {
    fail_usage("it has a lora_B.bias for {}, but the base has no {} to add that to",
               quote(layer.module), quote(name));
  }
  if (merge.is_left_out(name)) return;
  Change& change = open_change(merge, name);
  const std::int64_t outputs = layer.b.shape[0];
  if (change.start.shape != Shape{outputs}) {
    fail_usage("its bias for {} is [{}], but the base's is {}", quote(name), outputs,
               format_shape(change.start.shape));
  }
  std::string bytes;
  append_number(bytes, 1.0F);
  const Tensor one = make_tensor(DType::float32, {1, 1}, memory_source(std::move(bytes)));
  set_update(change, name, {reshape(bias, {outputs, 1}), one, layer.scale},
             fmt::format("plus {:g} * the bias of B", layer.scale));
}

}  // namespace

void place_layers(Merge& merge) {
  const std::vector<AdaptedLayer>& layers = merge.adapter.layers;
  Orientations orientations(merge.base, merge.adapter.config.flag("fan_in_fan_out"));
  std::vector<std::pair<std::string, const AdaptedLayer*>> placed;
  for (const AdaptedLayer& layer : layers) {
    std::string name = find_weight(merge.base, layer);
    if (layer.bias) update_bias(merge, name, layer, *layer.bias);
    const Shape* shape = merge.is_left_out(name) ? nullptr : &open_change(merge, name).start.shape;
    if (!layer.is_embedding) orientations.note(name, shape, layer);
    if (shape == nullptr) continue;
    require_fit(name, *shape, layer);
    placed.emplace_back(std::move(name), &layer);
  }
  for (const auto& [name, layer] : placed) {
    Change& change = merge.changes.at(name);
    const Shape& shape = change.start.shape;
    const bool is_square = shape.size() == 2 && shape[0] == shape[1] && shape[0] > 1;
    update_weight(change, name, *layer,
                  layer->is_embedding || (is_square ? orientations.is_transposed(name)
                                                    : shape != shape_of_product(*layer)));
  }
}

}  // namespace ckpt::lora
