#pragma once

#include <optional>

#include "ckpt/diff.h"
#include "terminal/terminal.h"

namespace ckpt::app {

/// The tables of `diff`, each after an empty line. Without `top` or `all`, a long one is folded.
void print_changes(const commands::DiffReport& report, std::optional<unsigned> top, bool all,
                   const Terminal& out);

}  // namespace ckpt::app
