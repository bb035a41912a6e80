#include "model/dtype.h"

#include <array>
#include <iterator>

#include "base/error.h"
#include "base/suggestion.h"
#include "base/text.h"

namespace ckpt {
namespace {

struct Traits {
  std::string_view name;
  unsigned bits;
  Family family;
  std::string_view aliases;
};

// In the order of DType. "i8" is eight bits, as in safetensors, not NumPy's eight bytes.
constexpr Traits kTraits[] = {
    {"bool", 8, Family::boolean, "boolean"},
    {"int8", 8, Family::integer, "i8"},
    {"int16", 16, Family::integer, "i16 short"},
    {"int32", 32, Family::integer, "i32"},
    {"int64", 64, Family::integer, "i64 long"},
    {"uint8", 8, Family::integer, "u8"},
    {"uint16", 16, Family::integer, "u16"},
    {"uint32", 32, Family::integer, "u32"},
    {"uint64", 64, Family::integer, "u64"},
    {"float16", 16, Family::floating, "f16 fp16 half"},
    {"bfloat16", 16, Family::floating, "bf16"},
    {"float32", 32, Family::floating, "f32 fp32 float"},
    {"float64", 64, Family::floating, "f64 fp64 double"},
    {"complex32", 32, Family::complex, "c32 chalf"},
    {"complex64", 64, Family::complex, "c64 cfloat"},
    {"complex128", 128, Family::complex, "c128 cdouble"},
    {"float8_e4m3fn", 8, Family::floating, "f8_e4m3 fp8_e4m3 f8_e4m3fn fp8_e4m3fn e4m3 e4m3fn"},
    {"float8_e4m3fnuz", 8, Family::floating, "f8_e4m3fnuz fp8_e4m3fnuz e4m3fnuz"},
    {"float8_e5m2", 8, Family::floating, "f8_e5m2 fp8_e5m2 e5m2"},
    {"float8_e5m2fnuz", 8, Family::floating, "f8_e5m2fnuz fp8_e5m2fnuz e5m2fnuz"},
    {"float8_e8m0fnu", 8, Family::floating, "f8_e8m0 fp8_e8m0 e8m0"},
    {"float4_e2m1fn_x2", 8, Family::opaque, ""},
    {"float4_e2m1fn", 4, Family::opaque, ""},
    {"float6_e2m3fn", 6, Family::opaque, "f6_e2m3"},
    {"float6_e3m2fn", 6, Family::opaque, "f6_e3m2"},
    {"qint8", 8, Family::quantized, ""},
    {"quint8", 8, Family::quantized, ""},
    {"qint32", 32, Family::quantized, ""},
    {"quint4x2", 4, Family::quantized, ""},
    {"quint2x4", 2, Family::quantized, ""},
    {"bits8", 8, Family::opaque, ""},
    {"bits16", 16, Family::opaque, ""},
    {"bits1x8", 8, Family::opaque, ""},
    {"bits2x4", 8, Family::opaque, ""},
    {"bits4x2", 8, Family::opaque, ""},
};
static_assert(std::size(kTraits) == static_cast<std::size_t>(DType::bits4x2) + 1);

const Traits& traits(DType dtype) {
  return kTraits[static_cast<std::size_t>(dtype)];
}

std::vector<std::string> all_spellings() {
  std::vector<std::string> names;
  for (const Traits& each : kTraits) {
    names.emplace_back(each.name);
    if (each.aliases.empty()) continue;
    for (const std::string_view alias : split(each.aliases, ' ')) names.emplace_back(alias);
  }
  return names;
}

}  // namespace

std::string_view to_string(DType dtype) {
  return traits(dtype).name;
}

Family family(DType dtype) {
  return traits(dtype).family;
}

unsigned bit_width(DType dtype) {
  return traits(dtype).bits;
}

std::size_t item_size(DType dtype) {
  return (bit_width(dtype) + 7) / 8;
}

DType component_type(DType dtype) {
  switch (dtype) {
    case DType::complex32: return DType::float16;
    case DType::complex64: return DType::float32;
    case DType::complex128: return DType::float64;
    default: return dtype;
  }
}

bool is_numeric(DType dtype) {
  return family(dtype) != Family::quantized && family(dtype) != Family::opaque;
}

bool is_inexact(DType dtype) {
  return family(dtype) == Family::floating || family(dtype) == Family::complex;
}

std::span<const DType> all_dtypes() {
  static constexpr auto kAll = [] {
    std::array<DType, std::size(kTraits)> list{};
    for (std::size_t i = 0; i < list.size(); ++i) list[i] = static_cast<DType>(i);
    return list;
  }();
  return kAll;
}

std::optional<DType> dtype_named(std::string_view exact_name) {
  for (const DType dtype : all_dtypes()) {
    if (to_string(dtype) == exact_name) return dtype;
  }
  return std::nullopt;
}

DType parse_dtype(std::string_view text) {
  std::string name = lowercase(trim(text));
  for (const std::string_view prefix : {"torch.", "paddle.", "oneflow.", "numpy.", "np."}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  if (const auto dtype = dtype_named(name)) return *dtype;
  for (const DType dtype : all_dtypes()) {
    for (const std::string_view alias : split(traits(dtype).aliases, ' ')) {
      if (!alias.empty() && alias == name) return dtype;
    }
  }
  fail_usage("{} is not a dtype; {}", quote(text),
             did_you_mean(name, all_spellings(),
                          "use a name such as float32, bf16 or int64 (see 'ckpt formats')"));
}

}  // namespace ckpt
