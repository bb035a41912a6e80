#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "ckpt/io.h"
#include "cli/reference/reference.h"

namespace ckpt::app {
namespace {

std::string roff(std::string_view text) {
  std::string out;
  for (const char c : text) {
    if (c == '.' && (out.empty() || out.back() == '\n')) out += "\\&";
    out += c == '\\' ? "\\e" : c == '-' ? "\\-" : c == '\'' ? "\\(aq" : std::string(1, c);
  }
  return out;
}

std::string synopsis(const CommandInfo& command) {
  std::string line = fmt::format("\\fB{}\\fR", command.name);
  for (const OptionInfo& option : command.options) {
    if (!option.flags.empty()) continue;
    const std::string word = fmt::format("\\fI{}\\fR{}", option.value, option.repeats ? "..." : "");
    line += option.required ? " " + word : " [" + word + "]";
  }
  return line + " [\\fIOPTION\\fR...]\n";
}

std::string entry(const OptionInfo& option) {
  std::string term;
  for (const std::string& flag : option.flags)
    term += fmt::format("{}\\fB{}\\fR", term.empty() ? "" : ", ", roff(flag));
  if (!option.value.empty())
    term += fmt::format("{}\\fI{}\\fR", term.empty() ? "" : " ", roff(option.value));
  return fmt::format(".TP\n{}\n{}{}\n", term, roff(option.help),
                     option.repeats && !option.flags.empty() ? " (repeatable)" : "");
}

std::string verbatim(std::string_view text) {
  return fmt::format(".PP\n.nf\n{}\n.fi\n", roff(text));
}

/// Options that several commands take are described once, with the names of those commands.
class SharedOptions {
 public:
  explicit SharedOptions(const std::vector<CommandInfo>& commands) {
    for (const CommandInfo& command : commands) {
      for (const OptionInfo& option : command.options) {
        if (option.flags.empty() || !command.subcommands.empty()) continue;
        std::vector<std::string>& users = users_[entry(option)];
        if (users.empty()) order_.push_back(&option);
        users.push_back(command.name.substr(command.name.find(' ') + 1));
      }
    }
  }

  bool has(const OptionInfo& option) const {
    return !option.flags.empty() && users_.at(entry(option)).size() > 1;
  }

  std::string text() const {
    std::string text;
    std::string last_heading;
    for (const OptionInfo* option : order_) {
      if (!has(*option)) continue;
      const std::string heading = fmt::format(".SS {}\nFor {}.\n", roff(option->group),
                                              fmt::join(users_.at(entry(*option)), ", "));
      text += (heading == last_heading ? "" : heading) + entry(*option);
      last_heading = heading;
    }
    return text;
  }

 private:
  std::map<std::string, std::vector<std::string>> users_;
  std::vector<const OptionInfo*> order_;
};

}  // namespace

std::string man_page(const std::vector<CommandInfo>& commands) {
  const SharedOptions shared(commands);
  std::string synopses;
  std::string sections;
  for (const CommandInfo& command : std::span(commands).subspan(1)) {
    sections += fmt::format(".SS {}\n{}.\n", command.name, roff(command.description));
    if (command.subcommands.empty()) synopses += synopsis(command) + ".br\n";
    for (const OptionInfo& option : command.options) {
      if (command.subcommands.empty() && !shared.has(option)) sections += entry(option);
    }
    if (command.name.find(' ') == command.name.rfind(' ')) sections += verbatim(command.footer);
  }
  std::string format_list;
  for (const FormatInfo& format : formats())
    format_list += entry({{format.name}, "", format.description, ""});
  return fmt::format(
      ".TH CKPT 1 \"\" \"ckpt {}\" \"User Commands\"\n.SH NAME\nckpt \\- save, inspect, convert "
      "and verify model checkpoints\n"
      ".SH SYNOPSIS\n{}.SH DESCRIPTION\n{} Nothing in a file is run, memory does not grow with the "
      "tensors, and a save is atomic.\n{}"
      ".SH COMMANDS\n{}.SH SHARED OPTIONS\n{}.SH FORMATS\n{}.SH SEE ALSO\nThe manual is installed "
      "in \\fIshare/doc/ckpt\\fR.\n",
      version(), synopses, roff(commands[0].description), verbatim(commands[0].footer), sections,
      shared.text(), format_list);
}

}  // namespace ckpt::app
