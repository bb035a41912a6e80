#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <functional>
#include <map>
#include <string>
#include <utility>

#include "ckpt/diff.h"
#include "cli/spelling.h"

namespace ckpt::app {

/// Declares a command's options. Those of the library get their flags from `as_flag`, and their
/// values go into the command's request as they are given.
class Options {
 public:
  template <class Request>
  Options(CLI::App& command, Request& request)
      : command_(&command),
        set_([&request](const Setting& setting) { commands::set_option(request, setting); }) {}

  /// The heading of the options that are declared next.
  void begin_group(std::string group) { group_ = std::move(group); }

  CLI::Option* flag(Option option, const char* help, const std::string& short_flag = {}) {
    const std::string names = (short_flag.empty() ? "" : short_flag + ",") + as_flag(option);
    return command_
        ->add_flag_callback(
            names, [take = set_, option] { take(option); }, help)
        ->group(group_);
  }

  CLI::Option* value(Option option, const char* type, const char* help) {
    return own_value(as_flag(option), type, help, setter_of(option));
  }

  CLI::Option* real(Option option, const char* help) {
    const auto take = [set = setter_of(option)](double given) { set(fmt::format("{}", given)); };
    return command_->add_option_function<double>(as_flag(option), take, help)
        ->type_name("X")
        ->group(group_);
  }

  /// Takes one value each time that it is given.
  CLI::Option* repeated(Option option, const char* type, const char* help) {
    const auto take_each = [take = setter_of(option)](const CLI::results_t& values) {
      for (const std::string& each : values) take(each);
      return true;
    };
    return add_repeated(option, type, help, take_each);
  }

  /// Likewise, where the order among several options matters. `set_in_order` sets them.
  void ordered(Option option, const char* type, const char* help) {
    ordered_[add_repeated(option, type, help, [](const CLI::results_t&) { return true; })] = option;
  }

  /// After parsing.
  void set_in_order() const {
    std::map<const CLI::Option*, std::size_t> taken;
    for (const CLI::Option* given : command_->parse_order()) {
      if (const auto found = ordered_.find(given); found != ordered_.end())
        set_({found->second, given->results().at(taken[given]++)});
    }
  }

  // For options that only the command line has.

  CLI::Option* own_flag(const char* name, bool& target, const char* help) {
    return command_->add_flag(name, target, help)->group(group_);
  }

  CLI::Option* own_value(const std::string& name, const char* type, const char* help,
                         const std::function<void(const std::string&)>& take) {
    return command_->add_option_function<std::string>(name, take, help)
        ->type_name(type)
        ->group(group_);
  }

 private:
  std::function<void(const std::string&)> setter_of(Option option) const {
    return [take = set_, option](const std::string& given) { take({option, given}); };
  }

  CLI::Option* add_repeated(Option option, const char* type, const char* help,
                            CLI::callback_t take) {
    return command_->add_option(as_flag(option), std::move(take), help)
        ->take_all()
        ->type_name(type)
        ->group(group_);
  }

  CLI::App* command_;
  std::function<void(const Setting&)> set_;
  std::string group_ = "Options";
  std::map<const CLI::Option*, Option> ordered_;
};

}  // namespace ckpt::app
