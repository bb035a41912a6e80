#include "codecs/numpy_types.h"

#include "base/bytes.h"
#include "kernels/cast.h"
#include "model/tensor.h"
#include "sources/elementwise.h"

namespace ckpt {
namespace {

constexpr DTypeCode<std::string_view> kCodes[] = {
    {DType::boolean, "b1"},   {DType::int8, "i1"},        {DType::int16, "i2"},
    {DType::int32, "i4"},     {DType::int64, "i8"},       {DType::uint8, "u1"},
    {DType::uint16, "u2"},    {DType::uint32, "u4"},      {DType::uint64, "u8"},
    {DType::float16, "f2"},   {DType::float32, "f4"},     {DType::float64, "f8"},
    {DType::complex64, "c8"}, {DType::complex128, "c16"},
};

}  // namespace

std::optional<DType> dtype_of_numpy_code(std::string_view code) {
  return dtype_of_code(kCodes, code);
}

std::string_view numpy_code(DType dtype) {
  return code_of_dtype(kCodes, dtype).value();
}

char numpy_byte_order(DType dtype) {
  return item_size(dtype) == 1 ? '|' : '<';
}

std::vector<DType> numpy_dtypes() {
  return dtypes_in(kCodes);
}

bool is_numpy_dtype(DType dtype) {
  return code_of_dtype(kCodes, dtype).has_value();
}

Tensor array_tensor(const ArrayHeader& header, SourcePtr data) {
  if (header.big_endian) data = byte_swapped(std::move(data), header.dtype);
  Tensor tensor = make_tensor(header.dtype, header.shape, std::move(data));
  if (header.fortran_order) tensor.strides = fortran_strides(header.shape);
  return tensor;
}

Value add_scalar_number(Graph& graph, const Tensor& scalar) {
  const std::string bytes = read_string(*scalar.storage, 0, item_size(scalar.dtype));
  const auto as = [&](DType wide) {
    std::string widened(8, '\0');
    cast_elements(scalar.dtype, bytes_of(bytes).data(), wide, writable_bytes(widened).data(), 1);
    return widened;
  };
  if (scalar.dtype == DType::boolean) return graph.add_bool(bytes[0] != 0);
  if (scalar.dtype == DType::uint64) return graph.add_unsigned(load<std::uint64_t>(bytes.data()));
  if (is_inexact(scalar.dtype)) return graph.add_real(load<double>(as(DType::float64).data()));
  return graph.add_integer(load<std::int64_t>(as(DType::int64).data()));
}

std::string scalar_bytes(const Graph& graph, Value number) {
  const bool real = graph.is(number, Kind::real);
  const DType dtype = graph.scalar_dtype(number);
  std::string wide;
  real ? append_number(wide, graph.real(number)) : append_number(wide, graph.integer(number));
  std::string data(item_size(dtype), '\0');
  cast_elements(real ? DType::float64 : DType::int64, bytes_of(wide).data(), dtype,
                writable_bytes(data).data(), 1);
  return data;
}

}  // namespace ckpt
