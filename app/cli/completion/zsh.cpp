#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/completion/scripts.h"

namespace ckpt::app {
namespace {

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

std::string zsh_script(const std::vector<CommandInfo>& commands) {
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
  return text + R"(
# From fpath, this file is the body of _ckpt. When it is sourced, it has to register itself.
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
  _ckpt "$@"
else
  (( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }
  compdef _ckpt ckpt
fi
)";
}

}  // namespace ckpt::app
