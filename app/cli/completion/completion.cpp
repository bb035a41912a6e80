#include "cli/completion/completion.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ckpt/files.h"
#include "ckpt/io.h"
#include "ckpt/suggestion.h"
#include "ckpt/text.h"
#include "cli/completion/scripts.h"

namespace ckpt::app {
namespace {

struct Shell {
  std::string_view name;
  std::string (*script)(const std::vector<CommandInfo>&);
};

constexpr Shell kShells[] = {{"bash", bash_script}, {"zsh", zsh_script}, {"fish", fish_script}};

// To a shell, the words after `ckpt help` are a second tree of commands.
std::vector<CommandInfo> commands_to_complete() {
  const std::vector<CommandInfo> commands = describe_commands();
  CommandInfo help = command_named(commands, "ckpt help");
  std::erase_if(help.options, [](const OptionInfo& option) { return option.flags.empty(); });
  std::vector<CommandInfo> all = commands;
  std::erase_if(all, [&](const CommandInfo& command) { return command.name == help.name; });
  for (const CommandInfo& command : commands) {
    const std::string topic = command.name.substr(commands.front().name.size());
    const std::string& description = topic.empty() ? help.description : command.description;
    all.push_back({help.name + topic, description, {}, help.options, command.subcommands});
  }
  return all;
}

}  // namespace

bool takes_path(const OptionInfo& option) {
  if (option.flags.empty()) return choices_of(option).empty();
  return option.value == "FILE" || option.value == "DIR" || option.value == "REFERENCE";
}

std::string choices_of(const OptionInfo& option) {
  if (option.value == "SHELL") return fmt::format("{}", fmt::join(shells(), " "));
  std::string words;
  if (option.value.starts_with("FORMAT")) {
    const bool for_reading = option.flags.back().ends_with("from");
    for (const FormatInfo& format : formats())
      words += format.writable || for_reading ? format.name + " " : "";
    return words + (option.value.ends_with("|all") ? "all" : "");
  }
  if (option.value.find('|') != std::string::npos && option.value.find(':') == std::string::npos)
    words = option.value;
  std::replace(words.begin(), words.end(), '|', ' ');
  return words;
}

std::vector<std::string> shells() {
  std::vector<std::string> names;
  for (const Shell& shell : kShells) names.emplace_back(shell.name);
  return names;
}

std::string completion_script(std::string_view shell) {
  for (const Shell& known : kShells) {
    if (known.name == shell) return known.script(commands_to_complete());
  }
  const std::string question = did_you_mean(shell, shells());
  throw Error(ErrorKind::usage,
              fmt::format("the shell '{}' is not one of {}{}{}", printable(without_secrets(shell)),
                          fmt::join(shells(), "|"), question.empty() ? "" : "; ", question));
}

}  // namespace ckpt::app
