#include <fmt/format.h>

#include "cli/completion/scripts.h"

namespace ckpt::app {
namespace {

std::string fish_string(std::string_view text) {
  std::string out = "'";
  for (const char c : text) {
    if (c == '\\' || c == '\'') out += '\\';
    out += c;
  }
  return out + "'";
}

std::string rule_for(const OptionInfo& option) {
  std::string rule;
  for (const std::string& flag : option.flags)
    rule += flag.starts_with("--") ? " -l " + flag.substr(2) : " -s " + flag.substr(1);
  if (!option.flags.empty() && !option.value.empty()) rule += takes_path(option) ? " -r" : " -x";
  if (takes_path(option)) rule += " -F";
  if (const std::string choices = choices_of(option); !choices.empty())
    rule += " -a " + fish_string(choices);
  return rule + " -d " + fish_string(option.help);
}

}  // namespace

std::string fish_script(const std::vector<CommandInfo>& commands) {
  std::string names;
  std::string rules;
  for (const CommandInfo& command : commands) {
    names += " " + fish_string(command.name);
    const std::string start = fmt::format("complete -c ckpt -n '__ckpt_is {}'", command.name);
    rules += '\n';
    for (const OptionInfo& option : command.options)
      rules += fmt::format("{}{}\n", start, rule_for(option));
    for (const std::string& word : command.subcommands) {
      const CommandInfo& below = command_named(commands, command.name + " " + word);
      rules += fmt::format("{} -a {} -d {}\n", start, word, fish_string(below.description));
    }
  }
  return fmt::format(R"(function __ckpt_is --description 'Test which command of ckpt is being typed'
    set -l commands{}
    set -l typed ckpt
    for word in (commandline -opc)
        contains -- "$typed $word" $commands; and set typed "$typed $word"
    end
    test "$typed" = "$argv"
end

# Another copy of this script may have been read before.
complete -c ckpt -e
complete -c ckpt -f
{})",
                     names, rules);
}

}  // namespace ckpt::app
