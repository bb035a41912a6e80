#pragma once

#include <string_view>
#include <vector>

#include "engine/output_plan.h"

// Paddle's binary stream: tensors one after another, without names or a count.
namespace ckpt {

struct Records {
  std::vector<Tensor> tensors;
  bool had_sequence_offsets = false;  ///< Paddle's "level of detail", which we do not keep.
};

bool starts_like_record(std::string_view head);
Records read_records(const SourcePtr& file);
void append_record(PlannedBytes& out, const Tensor& tensor);

}  // namespace ckpt
