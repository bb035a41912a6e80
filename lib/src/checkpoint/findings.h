#pragma once

#include <vector>

#include "base/message.h"
#include "ckpt/io.h"

namespace ckpt {

Finding make_finding(std::string kind, std::string name, const Message& message);
/// For a "damaged" error.
Finding finding_of(const Error& error);
void set_hint(Finding& finding, const Message& hint);
/// Puts the path before its message.
void name_file(Finding& finding, const std::string& path);

/// Gives a hint to each missing name that an unexpected one differs from by a prefix.
void hint_at_prefixes(std::vector<Finding>& findings);

/// What is unsafe or damaged first, then what is absent or misshapen, then values by the size of
/// their error.
void sort_worst_first(std::vector<Finding>& findings);

void append_findings(std::vector<Finding>& findings, std::vector<Finding> more);

}  // namespace ckpt
