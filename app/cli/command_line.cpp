#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <utility>

#include "ckpt/files.h"
#include "ckpt/text.h"
#include "cli/arguments.h"
#include "cli/command_info.h"
#include "cli/declarations.h"
#include "cli/unknown_words.h"

namespace ckpt::app {
namespace {

// CLI11 repeats the words that it refuses, or the part after a flag's '='.
std::string without_secrets_of(std::vector<std::string> words, std::string message) {
  // One URL may be the start of another.
  std::ranges::sort(words, std::greater(), &std::string::size);
  for (const std::string& word : words) {
    // A query has such signs too.
    const bool has_value = word.starts_with('-') && word.find('=') < word.find(":/");
    const std::string secret = word.substr(has_value ? word.find('=') + 1 : 0);
    const std::string shown = without_secrets(secret);
    if (shown == secret) continue;
    for (std::size_t at = message.find(secret); at != std::string::npos;
         at = message.find(secret, at + shown.size()))
      message.replace(at, secret.size(), shown);
  }
  return message;
}

class Parser {
 public:
  explicit Parser(std::string_view first_word) : declared_(first_word) {}

  Arguments parse(int argc, char** argv) && {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      const std::vector<std::string> words(argv + 1, argv + argc);
      if (error.get_exit_code() == 0) {
        app_.exit(error);
        // After `ckpt covnert --help` this is the help of the whole program, so say why.
        if (words.size() > 1) {
          if (const auto unknown = explain_unknown_word(describe_commands(), words))
            fmt::print(stderr, "warning: {}\n", *unknown);
        }
        return {};
      }
      if (const auto unknown = explain_unknown_word(describe_commands(), words))
        fail_usage(*unknown);
      fail_bad_line(without_secrets_of(words, error.what()));
    }
    if (arguments_.command == Command::none)
      fail_bad_line(
          app_.get_subcommands().empty()
              ? "name a command: inspect, convert, save, average, verify, diff, run, formats, help "
                "or completion"
              : "name one of list, latest, final, prune and scan");
    if (arguments_.command == Command::save) settle_destination();
    if (arguments_.command == Command::verify) settle_paths();
    if (arguments_.command == Command::help) arguments_.help = help_on_topic();
    declared_.set_ordered_options();
    return std::move(arguments_);
  }

 private:
  [[noreturn]] void fail_bad_line(const std::string& problem) const {
    const auto chosen = app_.get_subcommands();
    fail_usage(fmt::format("{}; see 'ckpt {}--help'", printable(problem),
                           chosen.empty() ? "" : chosen.front()->get_name() + " "));
  }

  // In a run, the folder and the id say where, so every positional is an item.
  void settle_destination() {
    commands::SaveRequest& save = arguments_.save;
    if (save.run.empty()) {
      if (save.destination.empty()) fail_bad_line("DST is required");
      return;
    }
    if (save.commit.id.empty() && !unsettled_.final_snapshot)
      fail_bad_line("--run needs --id or --final");
    std::vector<std::string>& items = save.items.items;
    if (!save.destination.empty()) items.insert(items.begin(), std::exchange(save.destination, {}));
  }

  // With `--each`, no positional is compared with another.
  void settle_paths() {
    commands::VerifyRequest& verify = arguments_.verify;
    if (!unsettled_.each) {
      if (unsettled_.more_paths.empty()) return;
      fail_bad_line("verify takes one checkpoint or compares two; --each checks any number");
    }
    verify.each = {std::exchange(verify.expected, {})};
    if (verify.actual) verify.each.push_back(*verify.actual);
    verify.actual.reset();
    verify.each.insert(verify.each.end(), unsettled_.more_paths.begin(),
                       unsettled_.more_paths.end());
  }

  std::string help_on_topic() const {
    const CLI::App* topic = &app_;
    std::string name = app_.get_name();
    for (const std::string& word : unsettled_.help_topic) {
      const auto found =
          topic->get_subcommands([&](const CLI::App* below) { return below->get_name() == word; });
      if (found.empty()) {
        const std::vector<CommandInfo> commands = describe_commands();
        fail_usage(explain_unknown_command(commands, command_named(commands, name), word));
      }
      topic = found.front();
      name += " " + word;
    }
    // `App::help` would describe the command that was given, which is `help`.
    return topic->get_formatter()->make_help(topic, name, CLI::AppFormatMode::Normal);
  }

  Declarations declared_;
  CLI::App& app_ = declared_.app();
  Arguments& arguments_ = declared_.arguments();
  const Unsettled& unsettled_ = declared_.unsettled();
};

void describe(const CLI::App& command, const std::string& name, std::vector<CommandInfo>& all) {
  CommandInfo info{name, command.get_description(), command.get_footer(), {}, {}};
  for (const CLI::Option* option : command.get_options()) {
    OptionInfo& own = info.options.emplace_back();
    for (const std::string& flag : option->get_snames()) own.flags.push_back("-" + flag);
    for (const std::string& flag : option->get_lnames()) own.flags.push_back("--" + flag);
    if (option->get_items_expected_max() > 0)
      own.value = own.flags.empty() ? option->get_name() : option->get_type_name();
    own.help = option->get_description();
    own.group = option->get_group();
    own.required = option->get_required();
    own.repeats = option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll ||
                  option->get_items_expected_max() > 1;
  }
  const auto children = command.get_subcommands([](const CLI::App*) { return true; });
  for (const CLI::App* child : children) info.subcommands.push_back(child->get_name());
  all.push_back(std::move(info));
  for (const CLI::App* child : children) describe(*child, name + " " + child->get_name(), all);
}

}  // namespace

std::vector<CommandInfo> describe_commands() {
  std::vector<CommandInfo> all;
  describe(Declarations().app(), "ckpt", all);
  return all;
}

Arguments parse_command_line(int argc, char** argv) {
  Arguments arguments = Parser(argc > 1 ? argv[1] : "").parse(argc, argv);
  // Only a plan and JSON show the decisions, and only JUnit has a case for each tensor.
  arguments.convert.list_decisions = arguments.json || arguments.convert.options.dry_run;
  arguments.save.list_decisions = arguments.json || arguments.save.options.dry_run;
  arguments.average.list_decisions = arguments.json || arguments.average.options.dry_run;
  arguments.verify.list_tensors = !arguments.junit.empty();
  return arguments;
}

}  // namespace ckpt::app
