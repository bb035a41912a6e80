#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ckpt/dtype.h"

namespace ckpt {

enum class Family { boolean, integer, floating, complex, quantized, opaque };

Family family(DType dtype);
unsigned bit_width(DType dtype);
/// Bytes per element; 1 for the types that are narrower.
std::size_t item_size(DType dtype);
/// The type of a complex number's two parts; any other type itself.
DType component_type(DType dtype);
/// Whether elements can be read as numbers, and so cast, measured and printed.
bool is_numeric(DType dtype);
bool is_inexact(DType dtype);

std::optional<DType> dtype_named(std::string_view exact_name);
std::span<const DType> all_dtypes();

/// One row of a format's table of its own codes for dtypes.
template <class Code>
struct DTypeCode {
  DType dtype;
  Code code;
};

template <class Table, class Code>
std::optional<DType> dtype_of_code(const Table& table, const Code& code) {
  for (const auto& row : table) {
    if (row.code == code) return row.dtype;
  }
  return std::nullopt;
}

template <class Table>
auto code_of_dtype(const Table& table, DType dtype) -> std::optional<decltype(table[0].code)> {
  for (const auto& row : table) {
    if (row.dtype == dtype) return row.code;
  }
  return std::nullopt;
}

template <class Table>
std::vector<DType> dtypes_in(const Table& table) {
  std::vector<DType> dtypes;
  for (const DType dtype : all_dtypes()) {
    if (code_of_dtype(table, dtype)) dtypes.push_back(dtype);
  }
  return dtypes;
}

}  // namespace ckpt
