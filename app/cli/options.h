#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ckpt/text.h"
#include "cli/argument_values.h"

namespace ckpt::app {

/// Declares one group of a command's options.
class Options {
 public:
  Options(CLI::App& command, std::string group) : command_(command), group_(std::move(group)) {}

  CLI::Option* flag(const char* name, bool& target, const char* help) {
    return command_.add_flag(name, target, help)->group(group_);
  }

  CLI::Option* value(const char* name, const char* type, const char* help,
                     const std::function<void(const std::string&)>& take) {
    return command_.add_option_function<std::string>(name, take, help)
        ->type_name(type)
        ->group(group_);
  }

  template <class Text>
  CLI::Option* text(const char* name, const char* type, Text& target, const char* help) {
    return value(name, type, help, [&target, name](const std::string& given) {
      // An unset shell variable must not turn a check off.
      if (given.empty()) fail_usage(fmt::format("{} is given an empty value", name));
      target = given;
    });
  }

  /// Takes one value each time that it is given.
  CLI::Option* repeated(const char* name, const char* type, const char* help,
                        const std::function<void(const std::string&)>& take) {
    const auto take_each = [take](const CLI::results_t& values) {
      for (const std::string& each : values) take(each);
      return true;
    };
    return command_.add_option(name, CLI::callback_t(take_each), help)
        ->take_all()
        ->type_name(type)
        ->group(group_);
  }

  CLI::Option* list(const char* name, const char* type, std::vector<std::string>& target,
                    const char* help) {
    return repeated(name, type, help,
                    [&target](const std::string& given) { target.push_back(given); });
  }

  template <class Choice>
  void choice(const char* name, const char* type, const char* help,
              std::map<std::string, Choice> choices, const std::function<void(Choice)>& take) {
    value(name, type, help, [=](const std::string& given) {
      const auto found = choices.find(given);
      if (found == choices.end())
        fail_usage(fmt::format("{} '{}' is not one of {}", name, printable(given), type));
      take(found->second);
    });
  }

 private:
  CLI::App& command_;
  std::string group_;
};

}  // namespace ckpt::app
