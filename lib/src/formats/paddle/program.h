#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/common/program.h"
#include "formats/format.h"

namespace ckpt {

/// `STEM.json` or `STEM.pdmodel`, whichever of them is there and is a program.
std::optional<Companion> find_paddle_program(const Folder& folder, const std::string& stem,
                                             std::string_view format);

/// The variables that are saved with the program, in the order of their records: by name.
std::vector<Declaration> persistent_variables(const Companion& program);

/// Adds the contents' program to `plan` as `stem` plus its suffix, unless it is there already.
/// Returns whether it did.
bool plan_paddle_program(const Contents& contents, const WriteRequest& request,
                         const std::string& stem, std::string_view format, OutputPlan& plan);

/// A tensor's description in a record of the binary stream.
Declaration parse_tensor_description(std::string_view bytes);
std::string tensor_description(DType dtype, const Shape& shape);
std::vector<DType> paddle_binary_dtypes();

}  // namespace ckpt
