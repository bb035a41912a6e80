#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "cli/arguments.h"
#include "report/json_writer.h"
#include "terminal/progress_bar.h"

namespace ckpt::app {

enum class Exit { success = 0, check_failed = 1, trouble = 2 };

/// Where a command's results, warnings, errors and progress go.
class Console {
 public:
  Console(bool json, bool quiet);

  /// From now on it prints nothing, since another process speaks for this one.
  void silence();

  bool json() const { return json_; }
  bool quiet() const { return quiet_; }
  /// For results. Asking for it clears the progress bar and prints the warnings so far.
  const Terminal& out();
  Runtime runtime(unsigned threads);

  void warn(const std::vector<Warning>& warnings);
  /// Prints the document, with the members that `add_members` gives it and the warnings. If that
  /// throws, `print_error` completes it.
  void print_json(bool ok, const std::function<void(JsonDocument&)>& add_members);
  void print_error(const Error& error);
  void flush_notes();

 private:
  void end_json(bool ok);

  bool json_;
  bool quiet_;
  Terminal out_{stdout};
  Terminal err_{stderr};
  ProgressBar progress_{err_};
  std::vector<Warning> warnings_;
  std::size_t warnings_printed_ = 0;
  std::optional<JsonDocument> document_;
};

}  // namespace ckpt::app
