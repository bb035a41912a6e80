#include "formats/torch/storages.h"

#include "base/error.h"
#include "base/text.h"
#include "model/expect.h"

namespace ckpt {
namespace {

constexpr DTypeCode<std::string_view> kClasses[] = {
    {DType::float32, "FloatStorage"},
    {DType::float64, "DoubleStorage"},
    {DType::float16, "HalfStorage"},
    {DType::bfloat16, "BFloat16Storage"},
    {DType::int64, "LongStorage"},
    {DType::int32, "IntStorage"},
    {DType::int16, "ShortStorage"},
    {DType::int8, "CharStorage"},
    {DType::uint8, "ByteStorage"},
    {DType::boolean, "BoolStorage"},
    {DType::complex64, "ComplexFloatStorage"},
    {DType::complex128, "ComplexDoubleStorage"},
    {DType::qint8, "QInt8Storage"},
    {DType::quint8, "QUInt8Storage"},
    {DType::qint32, "QInt32Storage"},
    {DType::quint4x2, "QUInt4x2Storage"},
    {DType::quint2x4, "QUInt2x4Storage"},
};

}  // namespace

DType dtype_of_storage_class(const Graph& graph, Value symbol) {
  if (!graph.is(symbol, Kind::symbol)) fail_damaged("a storage's type is not a class");
  const std::string_view name = graph.symbol_name(symbol);
  if (name.ends_with("UntypedStorage")) return DType::uint8;
  if (const auto dtype = dtype_of_code(kClasses, name)) return *dtype;
  fail_unsupported("the storage class {} is not known", quote(graph.dotted_name(symbol)));
}

std::optional<std::string_view> storage_class_of(DType dtype) {
  return code_of_dtype(kClasses, dtype);
}

std::optional<StorageId> storage_id_of(const Graph& graph, Value value) {
  if (!graph.is(value, Kind::object) || graph.flavor(value) != Flavor::persistent)
    return std::nullopt;
  const std::span<const Value> fields =
      graph.items(graph.items(graph.part(value, Part::arguments))[0]);
  if (fields.size() < 5 || !graph.is_string(fields[0], "storage")) return std::nullopt;
  const DType dtype = dtype_of_storage_class(graph, fields[1]);
  const std::uint64_t count = element_count({expect_integer(graph, fields[4], "a storage's size")});
  return StorageId{dtype, expect_string(graph, fields[2], "a storage's key"),
                   count * item_size(dtype),
                   fields.size() > 5 && graph.is_sequence(fields[5]) ? fields[5] : kAbsent};
}

}  // namespace ckpt
