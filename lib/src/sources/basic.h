#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ckpt/tensor.h"

namespace ckpt {

SourcePtr memory_source(std::string bytes);

/// Throws a "truncated" error if the range is not inside `whole`.
SourcePtr slice(SourcePtr whole, std::uint64_t offset, std::uint64_t size);

SourcePtr joined(std::vector<SourcePtr> parts);

bool same_bytes(const Source& first, const Source& second);
/// The same dtype, shape and bits. It reads them unless the two are tied.
bool have_same_data(const Tensor& a, const Tensor& b);

}  // namespace ckpt
