#pragma once

#include <cstdint>
#include <string_view>

namespace ckpt {

/// Element types, under PyTorch's names. Later releases only add to the end.
enum class DType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex32,
  complex64,
  complex128,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  float8_e8m0fnu,
  float4_e2m1fn_x2,  ///< One byte holding two values.
  float4_e2m1fn,     ///< Half a byte: safetensors' F4 with an odd last dimension.
  float6_e2m3fn,
  float6_e3m2fn,
  qint8,
  quint8,
  qint32,
  quint4x2,
  quint2x4,
  bits8,
  bits16,
  bits1x8,
  bits2x4,
  bits4x2,
};

std::string_view to_string(DType dtype);

/// Takes the names that `to_string` gives and short ones such as "f32" and "BF16".
/// Throws a usage error for any other.
DType parse_dtype(std::string_view text);

}  // namespace ckpt
