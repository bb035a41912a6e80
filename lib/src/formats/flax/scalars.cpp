#include "formats/flax/scalars.h"

#include "base/bytes.h"
#include "kernels/cast.h"

namespace ckpt {

Value add_number(Graph& graph, const Tensor& scalar) {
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
