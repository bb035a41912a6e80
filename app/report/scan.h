#pragma once

#include <string>
#include <vector>

#include "ckpt/diff.h"
#include "terminal/terminal.h"

namespace ckpt::app {

/// The answer, and then what else one should know. It is printable.
std::vector<std::string> scan_in_words(const commands::RunScanReport& report);
void print_scan(const commands::RunScanReport& report, const Terminal& out);

}  // namespace ckpt::app
