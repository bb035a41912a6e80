#pragma once

#include <span>
#include <utility>

#include "ckpt/commands.h"

namespace ckpt::commands {

/// Tells a command's caller what happens while it runs. Both arguments must outlive it.
class Caller {
 public:
  Caller(const Context& context, Report& report) : context_(context), report_(report) {}

  const Context& context() const { return context_; }

  /// Adds them to the report too.
  void warn(std::span<const Warning> warnings) {
    for (const Warning& warning : warnings) {
      report_.warnings.push_back(warning);
      if (context_.on_warning) context_.on_warning(warning);
    }
  }

  void begin_cancellable_work() {
    if (!std::exchange(cancellable_, true) && context_.on_cancellable) context_.on_cancellable();
  }

 private:
  const Context& context_;
  Report& report_;
  bool cancellable_ = false;
};

}  // namespace ckpt::commands
