#include "formats/flax/terms.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "codecs/numpy_types.h"

namespace ckpt {
namespace {

bool is_jax_dtype(DType dtype) {
  return is_numpy_dtype(dtype) || family(dtype) == Family::floating;
}

}  // namespace

std::vector<DType> jax_dtypes() {
  std::vector<DType> dtypes;
  std::ranges::copy_if(all_dtypes(), std::back_inserter(dtypes), is_jax_dtype);
  return dtypes;
}

DType jax_dtype_named(std::string_view name) {
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype || !is_jax_dtype(*dtype))
    fail_unsupported("the dtype {} is not supported", quote(name));
  return *dtype;
}

std::optional<std::string_view> orbax_placeholder(const Graph& graph, Value value) {
  if (!graph.is(value, Kind::string)) return std::nullopt;
  for (const std::string_view prefix : {"PLACEHOLDER://", "AGGREGATED://"}) {
    if (graph.text(value).starts_with(prefix)) return graph.text(value).substr(prefix.size());
  }
  return std::nullopt;
}

bool is_gda_placeholder(const Graph& graph, Value value) {
  return graph.is(value, Kind::string) && graph.text(value).starts_with("//GDAPlaceholder:");
}

}  // namespace ckpt
