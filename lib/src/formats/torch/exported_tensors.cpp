#include "formats/torch/exported_tensors.h"

#include "base/error.h"
#include "formats/common/annotations.h"
#include "formats/common/pickled.h"
#include "formats/torch/containers.h"
#include "model/expect.h"
#include "model/outsized.h"
#include "sources/elementwise.h"

namespace ckpt {
namespace {

constexpr std::int64_t kStridedLayout = 7;

// The numbers of torch's export schema, which are not those of c10.
constexpr DTypeCode<std::int64_t> kExportedDTypes[] = {
    {DType::uint8, 1},
    {DType::int8, 2},
    {DType::int16, 3},
    {DType::int32, 4},
    {DType::int64, 5},
    {DType::float16, 6},
    {DType::float32, 7},
    {DType::float64, 8},
    {DType::complex32, 9},
    {DType::complex64, 10},
    {DType::complex128, 11},
    {DType::boolean, 12},
    {DType::bfloat16, 13},
    {DType::uint16, 28},
    {DType::float8_e4m3fn, 29},
    {DType::float8_e5m2, 30},
    {DType::float8_e4m3fnuz, 31},
    {DType::float8_e5m2fnuz, 32},
    {DType::float8_e8m0fnu, 33},
    {DType::uint32, 34},
    {DType::uint64, 35},
};

}  // namespace

Value ExportedTensors::add_raw(const SourcePtr& storage, const Graph& json, Value meta,
                               bool is_big_endian) {
  const auto number = [&](Value dict, std::string_view key) {
    return expect_integer(json, json.find(dict, key), fmt::format("its {}", key));
  };
  const auto numbers = [&](std::string_view key) {
    Shape all;
    for (const Value each : expect_sequence(json, json.find(meta, key), "its sizes and strides"))
      all.push_back(number(each, "as_int"));
    return all;
  };
  const auto dtype = dtype_of_code(kExportedDTypes, number(meta, "dtype"));
  if (!dtype) fail_unsupported("the dtype number {} is not known", number(meta, "dtype"));
  if (number(meta, "layout") != kStridedLayout)
    fail_unsupported("it has the layout {}; only dense tensors are read", number(meta, "layout"));
  Tensor view{*dtype, numbers("sizes"), numbers("strides"),
              number(json.find(meta, "storage_offset"), "as_int"), storage};
  if (storage->size() == 0 && element_count(view.shape) > 0) return add_fake(view);
  if (is_big_endian) {
    SourcePtr& swapped = swapped_[{storage.get(), *dtype}];
    view.storage = swapped ? swapped : swapped = byte_swapped(storage, *dtype);
  }
  const Value tensor = add_view(std::move(view));
  contents_.graph.tensor(tensor).requires_grad =
      expect_flag(json, json.find(meta, "requires_grad"), "its requires_grad");
  return tensor;
}

Value ExportedTensors::add_view(Tensor view) {
  check_view(view);
  const bool outsized = is_outsized(view);
  const Value tensor = contents_.graph.add_tensor(
      {.view = std::move(view), .outsized = outsized, .annotations = {&kKeepStrides}});
  contents_.graph.set_origin(tensor, Framework::torch);
  return tensor;
}

// It has no data, and torch would load it as zeros. Here it is a tensor on the meta device.
Value ExportedTensors::add_fake(const Tensor& view) {
  Contents part;
  Graph& graph = part.graph;
  const auto tuple = [&](const Shape& numbers) {
    const Value all = graph.add_container(Kind::tuple);
    for (const std::int64_t each : numbers) graph.append(all, graph.add_integer(each));
    return all;
  };
  const Value arguments[] = {graph.add_symbol("torch", to_string(view.dtype)), tuple(view.shape),
                             tuple(view.strides), graph.add_bool(false)};
  part.root = graph.add_object(Flavor::reduce,
                               graph.add_symbol("torch._utils", "_rebuild_meta_tensor_no_storage"),
                               graph.add_container(Kind::tuple, arguments));
  lift_embedded_torch_values(part);
  finish_pickled(part, Framework::torch);
  return contents_.absorb(part);
}

}  // namespace ckpt
