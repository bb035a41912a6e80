#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace ckpt::app {

struct OptionInfo {
  std::vector<std::string> flags;  ///< "-q" and "--quiet". Empty for a positional argument.
  std::string value;  ///< "FILE" or "copy|once"; a positional's name; empty for a switch.
  std::string help;
  std::string group;
  bool required = false;
  bool repeats = false;
};

struct CommandInfo {
  std::string name;  ///< "ckpt run list"
  std::string description;
  std::string footer;
  std::vector<OptionInfo> options;
  std::vector<std::string> subcommands;
};

/// Every command as the parser has it, each before its subcommands.
std::vector<CommandInfo> describe_commands();

/// The command must be among them.
inline const CommandInfo& command_named(const std::vector<CommandInfo>& commands,
                                        std::string_view name) {
  return *std::ranges::find(commands, name, &CommandInfo::name);
}

}  // namespace ckpt::app
