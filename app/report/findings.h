#pragma once

#include <string_view>
#include <vector>

#include "ckpt/verify.h"
#include "terminal/terminal.h"

namespace ckpt::app {

void print_findings(const std::vector<Finding>& findings, const Terminal& out);

/// These print one line that starts with `label`, or nothing if there is no file to name.
void print_whole(std::string_view label, const std::vector<CheckedFile>& files,
                 const Terminal& out);
void print_unchecked(std::string_view label, const std::vector<UncheckedFile>& files,
                     const Terminal& out);

}  // namespace ckpt::app
