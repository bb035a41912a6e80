#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ckpt/tensor.h"

namespace ckpt {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyHeader {
  std::string descr;  ///< The Python literal as it stands, quotes and all, in UTF-8.
  bool fortran_order = false;
  Shape shape;

  std::optional<DType> dtype;  ///< Unset for strings, dates, records and objects.
  bool big_endian = false;
  bool holds_objects = false;  ///< The data is a pickle.
  std::uint64_t item_size = 0;
  std::uint64_t data_offset = 0;
};

NpyHeader read_npy_header(const Source& file);

/// Everything before the data.
std::string npy_preamble(std::string_view descr, bool fortran_order, const Shape& shape);

}  // namespace ckpt
