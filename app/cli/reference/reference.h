#pragma once

#include "cli/command_info.h"

namespace ckpt::app {

std::string man_page(const std::vector<CommandInfo>& commands);

}  // namespace ckpt::app
