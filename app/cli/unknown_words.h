#pragma once

#include <optional>
#include <span>
#include <string>

#include "cli/command_info.h"

// Messages for a word that is no command or flag, with the nearest that is.
namespace ckpt::app {

/// For the first such word of a line that the parser did not take. The parser's own message would
/// not do: it reports a missing argument first, and takes `-force` for `-f -orce`.
std::optional<std::string> explain_unknown_word(const std::vector<CommandInfo>& commands,
                                                std::span<const std::string> words);

/// For a word that is none of the subcommands of `parent`.
std::string explain_unknown_command(const std::vector<CommandInfo>& commands,
                                    const CommandInfo& parent, const std::string& word);

}  // namespace ckpt::app
