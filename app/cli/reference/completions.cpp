#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ckpt/io.h"
#include "cli/reference/reference.h"

namespace ckpt::app {
namespace {

bool takes_path(const OptionInfo& option) {
  return option.flags.empty() || option.value == "FILE" || option.value == "DIR" ||
         option.value == "REFERENCE";
}

// Separated by spaces; empty if the value is free.
std::string choices_of(const OptionInfo& option) {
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

std::string zsh_text(std::string_view text) {
  std::string out;
  for (const char c : text) {
    if (std::string_view("\\[]:").find(c) != std::string_view::npos) out += '\\';
    out += c == '\'' ? "'\\''" : std::string(1, c);
  }
  return out;
}

std::string zsh_function(std::string command) {
  std::replace(command.begin(), command.end(), ' ', '_');
  return "_" + command;
}

std::string zsh_specs(const OptionInfo& option) {
  const std::string choices = choices_of(option);
  const std::string action = takes_path(option) ? "_files"
                             : choices.empty()  ? " "
                                                : "(" + choices + ")";
  const std::string value =
      option.value.empty() ? "" : fmt::format(":{}:{}", zsh_text(option.value), action);
  const char* repeats = option.repeats ? "*" : "";
  std::string specs = option.flags.empty() ? fmt::format(" \\\n    '{}{}'", repeats, value) : "";
  for (const std::string& flag : option.flags)
    specs += fmt::format(" \\\n    '{}{}{}[{}]{}'", repeats, flag, value.empty() ? "" : "=",
                         zsh_text(option.help), value);
  return specs;
}

}  // namespace

std::string bash_completion(const std::vector<CommandInfo>& commands) {
  std::string names;
  std::string cases;
  for (const CommandInfo& command : commands) {
    names += fmt::format("{}'{}'", names.empty() ? "" : " | ", command.name);
    std::vector<std::string> flags;
    std::string values;
    for (const OptionInfo& option : command.options) {
      flags.insert(flags.end(), option.flags.begin(), option.flags.end());
      if (option.flags.empty() || option.value.empty()) continue;
      values += fmt::format(
          "        {}) {} ;;\n", fmt::join(option.flags, " | "),
          takes_path(option) ? "return" : fmt::format("words='{}' files=", choices_of(option)));
    }
    cases += fmt::format(
        "    '{}')\n      case $previous in\n{}        *) [[ $current == -* ]] && words='{}' || "
        "words='{}' ;;\n      esac ;;\n",
        command.name, values, fmt::join(flags, " "), fmt::join(command.subcommands, " "));
  }
  return fmt::format(R"(# shellcheck shell=bash
_ckpt() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}}
  local command=ckpt word words files=yes
  COMPREPLY=()
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case "$command $word" in {}) command+=" $word" ;; esac
  done
  case $command in
{}  esac
  [[ -z $words && -n $files ]] && return
  compopt +o default 2>/dev/null
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}}
complete -o default -F _ckpt ckpt
)",
                     names, cases);
}

std::string zsh_completion(const std::vector<CommandInfo>& commands) {
  std::string text = "#compdef ckpt\n";
  for (const CommandInfo& command : commands) {
    std::string specs;
    for (const OptionInfo& option : command.options) specs += zsh_specs(option);
    const std::string function = zsh_function(command.name);
    if (command.subcommands.empty()) {
      text += fmt::format("\n{}() {{\n  _arguments{}\n}}\n", function, specs);
      continue;
    }
    text += fmt::format(R"(
{0}() {{
  local context state state_descr line
  typeset -A opt_args
  _arguments{1} \
    '1:command:({2})' '*::argument:->rest' && return
  [[ $state == rest ]] && (( $+functions[{0}_$line[1]] )) && {0}_$line[1]
}}
)",
                        function, specs, fmt::join(command.subcommands, " "));
  }
  return text + "\n_ckpt \"$@\"\n";
}

}  // namespace ckpt::app
