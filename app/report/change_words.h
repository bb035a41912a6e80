#pragma once

#include <string>
#include <vector>

#include "ckpt/diff.h"

// What changed, in printable words. The terminal and the page say the same.
namespace ckpt::app {

/// The answer, and then what else one should know before any table.
std::vector<std::string> diff_in_words(const commands::DiffReport& report);

/// "bfloat16 [3, 4]"
std::string type_text(const commands::TensorType& type);
/// What its status and figures do not show, such as "float32 → bfloat16". May be empty.
std::string remark_on(const commands::TensorChange& row);

/// The order of tables: NaN first, then from large to small.
bool is_larger(double relative, double other);
/// With three digits.
std::string ratio_text(double ratio);
/// As long as `part` is of `whole`, and never nothing for a part above 0.
std::string bar_of(double part, double whole);

}  // namespace ckpt::app
