#pragma once

#include <vector>

#include "ckpt/io.h"

namespace ckpt {

/// Gives a hint to each missing name that an unexpected one differs from by a prefix.
void hint_at_prefixes(std::vector<Finding>& findings);

/// Damage first, then what is absent or misshapen, then values by the size of their error.
void sort_worst_first(std::vector<Finding>& findings);

void append_findings(std::vector<Finding>& findings, std::vector<Finding> more);

}  // namespace ckpt
