#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ckpt/tensor.h"

namespace ckpt {

struct VariableMeta {
  DType dtype = DType::float32;
  Shape shape;
};

VariableMeta parse_meta(const std::string& text);
std::string meta_text(const VariableMeta& meta);

/// OneFlow's numbers for dtypes. Throws on one that is not a type of plain data.
DType dtype_of_oneflow_number(std::int64_t number);
int oneflow_number(DType dtype);

/// Those that `flow.load` takes from a `meta`.
std::vector<DType> loadable_meta_dtypes();
bool needs_oneflow_1(DType dtype);

constexpr std::size_t kOneFlowMaxRank = 20;

}  // namespace ckpt
