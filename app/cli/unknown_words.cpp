#include "cli/unknown_words.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "ckpt/files.h"
#include "ckpt/suggestion.h"
#include "ckpt/text.h"

namespace ckpt::app {
namespace {

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

const OptionInfo* find_flag(const CommandInfo& command, const std::string& flag) {
  for (const OptionInfo& option : command.options) {
    if (contains(option.flags, flag)) return &option;
  }
  return nullptr;
}

// `-` and negative numbers are arguments.
bool is_flag(const std::string& word) {
  return word.size() > 1 && word[0] == '-' &&
         std::isdigit(static_cast<unsigned char>(word[1])) == 0;
}

// Such as `-fq`.
bool is_run_of_short_flags(const CommandInfo& command, const std::string& word) {
  return std::all_of(word.begin() + 1, word.end(), [&](char letter) {
    return find_flag(command, {'-', letter}) != nullptr;
  });
}

void add_flags(const CommandInfo& command, std::vector<std::string>& names) {
  for (const OptionInfo& option : command.options)
    names.insert(names.end(), option.flags.begin(), option.flags.end());
}

// At every depth, so that `ckpt latest` leads to `run latest`.
void add_commands_below(const std::vector<CommandInfo>& commands, const CommandInfo& parent,
                        std::vector<std::string>& names) {
  const std::string prefix = parent.name + " ";
  for (const CommandInfo& command : commands) {
    if (command.name.starts_with(prefix)) names.push_back(command.name.substr(prefix.size()));
  }
}

std::string advice(const CommandInfo& command, const std::string& word,
                   const std::vector<std::string>& names) {
  return did_you_mean(word, names, fmt::format("see '{} --help'", command.name));
}

// ", but of 'ckpt convert' and 'ckpt save'"
std::string owners_of(const std::vector<CommandInfo>& commands, const std::string& flag) {
  std::vector<std::string> owners;
  for (const CommandInfo& command : commands) {
    if (find_flag(command, flag) != nullptr) owners.push_back(command.name);
  }
  std::string text;
  for (std::size_t i = 0; i < owners.size(); ++i) {
    const char* before = i == 0 ? ", but of" : i + 1 < owners.size() ? "," : " and";
    text += fmt::format("{} '{}'", before, owners[i]);
  }
  return text;
}

std::string explain_unknown_flag(const std::vector<CommandInfo>& commands,
                                 const CommandInfo& command, const std::string& flag) {
  std::vector<std::string> names;
  add_flags(command, names);
  add_commands_below(commands, command, names);
  return fmt::format("'{}' is not a flag of '{}'{}; {}", printable(flag), command.name,
                     owners_of(commands, flag), advice(command, flag, names));
}

}  // namespace

std::string explain_unknown_command(const std::vector<CommandInfo>& commands,
                                    const CommandInfo& parent, const std::string& word) {
  std::vector<std::string> names;
  add_commands_below(commands, parent, names);
  // Other programs have these as commands.
  names.insert(names.end(), {"--help", "--version"});
  return fmt::format("'{}' is not a command of '{}'; {}", printable(without_secrets(word)),
                     parent.name, advice(parent, word, names));
}

std::optional<std::string> explain_unknown_word(const std::vector<CommandInfo>& commands,
                                                std::span<const std::string> words) {
  const CommandInfo* command = &commands.front();
  for (std::size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    const std::string& word = words[i];
    if (is_flag(word)) {
      const std::string flag = word.substr(0, word.find('='));
      if (const OptionInfo* option = find_flag(*command, flag)) {
        if (!option->value.empty() && flag == word) ++i;
      } else if (!is_run_of_short_flags(*command, word)) {
        const std::string shown = without_secrets(word);
        return explain_unknown_flag(commands, *command, shown.substr(0, shown.find('=')));
      }
    } else if (contains(command->subcommands, word)) {
      command = &command_named(commands, command->name + " " + word);
    } else if (!command->subcommands.empty()) {
      return explain_unknown_command(commands, *command, word);
    }
  }
  return std::nullopt;
}

}  // namespace ckpt::app
