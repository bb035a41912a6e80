#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/completion/scripts.h"

namespace ckpt::app {
namespace {

// Returning without a word leaves the paths to readline.
std::string offer_for(const OptionInfo& option) {
  return takes_path(option) ? "return" : fmt::format("words='{}'", choices_of(option));
}

std::string case_for(const CommandInfo& command) {
  std::vector<std::string> flags;
  std::string values;
  std::string positional = fmt::format("words='{}'", fmt::join(command.subcommands, " "));
  for (const OptionInfo& option : command.options) {
    flags.insert(flags.end(), option.flags.begin(), option.flags.end());
    if (option.flags.empty()) {
      positional = offer_for(option);
    } else if (!option.value.empty()) {
      values +=
          fmt::format("        {}) {} ;;\n", fmt::join(option.flags, " | "), offer_for(option));
    }
  }
  return fmt::format(R"(    '{}')
      case $previous in
{}        *) if [[ $current == -* ]]; then words='{}'; else {}; fi ;;
      esac ;;
)",
                     command.name, values, fmt::join(flags, " "), positional);
}

}  // namespace

std::string bash_script(const std::vector<CommandInfo>& commands) {
  std::string names;
  std::string cases;
  for (const CommandInfo& command : commands) {
    if (&command != commands.data())
      names += fmt::format("{}'{}'", names.empty() ? "" : " | ", command.name);
    cases += case_for(command);
  }
  return fmt::format(R"(# shellcheck shell=bash
_ckpt() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}}
  local command=ckpt word words
  COMPREPLY=()
  # Bash makes three words of --flag=value.
  if [[ $current == = ]]; then
    current=
  elif [[ $previous == = ]]; then
    previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  fi
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case "$command $word" in {}) command+=" $word" ;; esac
  done
  case $command in
{}  esac
  compopt +o default 2>/dev/null
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}}
complete -o default -F _ckpt ckpt
)",
                     names, cases);
}

}  // namespace ckpt::app
