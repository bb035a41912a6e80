#pragma once

#include "cli/command_info.h"

namespace ckpt::app {

std::string bash_script(const std::vector<CommandInfo>& commands);
std::string zsh_script(const std::vector<CommandInfo>& commands);
std::string fish_script(const std::vector<CommandInfo>& commands);

// What the scripts offer as an option's value.

bool takes_path(const OptionInfo& option);
/// Separated by spaces; empty if the value is free.
std::string choices_of(const OptionInfo& option);

}  // namespace ckpt::app
