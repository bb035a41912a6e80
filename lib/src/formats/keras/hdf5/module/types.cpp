// HDF5 describes a type bit by bit. These are the descriptions that h5py gives NumPy's types.
#include "formats/keras/hdf5/module/types.h"

#include <bit>
#include <string_view>

#include "formats/keras/hdf5/module/handle.h"

namespace ckpt::hdf5 {
namespace {

bool uses_all_bits(hid_t type) {
  const H5T_order_t order = H5Tget_order(type);
  return H5Tget_precision(type) == 8 * H5Tget_size(type) && H5Tget_offset(type) == 0 &&
         (order == H5T_ORDER_LE || order == H5T_ORDER_BE);
}

std::optional<DType> integer_dtype(hid_t type) {
  constexpr DType kIntegers[][2] = {{DType::uint8, DType::int8},
                                    {DType::uint16, DType::int16},
                                    {DType::uint32, DType::int32},
                                    {DType::uint64, DType::int64}};
  const std::size_t size = H5Tget_size(type);
  if (!std::has_single_bit(size) || size > 8 || !uses_all_bits(type)) return std::nullopt;
  return kIntegers[std::countr_zero(size)][H5Tget_sign(type) == H5T_SGN_2 ? 1 : 0];
}

std::optional<DType> float_dtype(hid_t type) {
  struct Bits {
    DType dtype;
    std::size_t exponent;
    std::size_t mantissa;
  };
  constexpr Bits kFloats[] = {{DType::float16, 5, 10},
                              {DType::bfloat16, 8, 7},
                              {DType::float32, 8, 23},
                              {DType::float64, 11, 52}};
  if (H5Tget_class(type) != H5T_FLOAT || !uses_all_bits(type) ||
      H5Tget_norm(type) != H5T_NORM_IMPLIED)
    return std::nullopt;
  std::size_t sign_at = 0;
  std::size_t exponent_at = 0;
  std::size_t exponent = 0;
  std::size_t mantissa_at = 0;
  std::size_t mantissa = 0;
  checked(H5Tget_fields(type, &sign_at, &exponent_at, &exponent, &mantissa_at, &mantissa));
  for (const Bits& bits : kFloats) {
    if (exponent == bits.exponent && mantissa == bits.mantissa && mantissa_at == 0 &&
        exponent_at == mantissa && sign_at == exponent + mantissa &&
        sign_at + 1 == 8 * H5Tget_size(type) &&
        H5Tget_ebias(type) == (std::size_t{1} << (exponent - 1)) - 1)
      return bits.dtype;
  }
  return std::nullopt;
}

bool has_members(hid_t type, const char* first, const char* second) {
  return H5Tget_nmembers(type) == 2 && H5Tget_member_index(type, first) == 0 &&
         H5Tget_member_index(type, second) == 1;
}

bool is_bool(hid_t type) {
  if (H5Tget_size(type) != 1 || !has_members(type, "FALSE", "TRUE")) return false;
  unsigned char values[2] = {};
  checked(H5Tget_member_value(type, 0, &values[0]));
  checked(H5Tget_member_value(type, 1, &values[1]));
  return values[0] == 0 && values[1] == 1;
}

std::optional<DType> complex_dtype(hid_t type) {
  if (!has_members(type, "r", "i")) return std::nullopt;
  const Handle real(H5Tget_member_type(type, 0));
  const Handle imaginary(H5Tget_member_type(type, 1));
  const std::size_t size = H5Tget_size(real);
  if (H5Tequal(real, imaginary) <= 0 || H5Tget_size(type) != 2 * size ||
      H5Tget_member_offset(type, 0) != 0 || H5Tget_member_offset(type, 1) != size)
    return std::nullopt;
  const std::optional<DType> part = float_dtype(real);
  if (part == DType::float32) return DType::complex64;
  return part == DType::float64 ? std::optional(DType::complex128) : std::nullopt;
}

}  // namespace

void describe_numbers(hid_t type, Dataset& dataset) {
  std::string kind = "other";
  switch (H5Tget_class(type)) {
    case H5T_INTEGER:
      kind = "integer";
      dataset.dtype = integer_dtype(type);
      break;
    case H5T_FLOAT:
      kind = "float";
      dataset.dtype = float_dtype(type);
      break;
    case H5T_ENUM:
      kind = "enum";
      if (is_bool(type)) dataset.dtype = DType::boolean;
      break;
    case H5T_COMPOUND:
      kind = "compound";
      dataset.dtype = complex_dtype(type);
      break;
    case H5T_OPAQUE:
      kind = "opaque";
      dataset.is_opaque = true;
      if (H5Tget_size(type) == 2) dataset.dtype = DType::bfloat16;
      break;
    case H5T_ARRAY: kind = "array"; break;
    case H5T_BITFIELD: kind = "bitfield"; break;
    case H5T_REFERENCE: kind = "reference"; break;
    case H5T_VLEN: kind = "variable-length"; break;
    default: break;
  }
  if (!dataset.dtype)
    refuse("its HDF5 type (" + kind + ", " + std::to_string(H5Tget_size(type)) +
           " bytes) is not supported");
  dataset.is_big_endian = H5Tget_order(type) == H5T_ORDER_BE;
}

}  // namespace ckpt::hdf5
