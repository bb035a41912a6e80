#pragma once

#include <vector>

#include "ckpt/commands.h"
#include "cli/spelling.h"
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
  /// Sends a command's warnings and progress here.
  commands::Context context(unsigned threads, MpiJob* job);

  void warn(const Warning& warning) { warnings_.push_back(warning); }
  /// If a signal has come since the work was done, the report gets an error that says so.
  template <class Report>
  void print_json(Report& report) {
    note_late_interruption(report);
    report.transfer = remote_.transfer();
    commands::write_json(report, as_flag, json_sink());
  }
  void print_error(const Error& error);
  void flush_notes();

 private:
  static void note_late_interruption(commands::Report& report);
  TextSink json_sink();

  RemoteScope remote_;  // It also counts for a command that throws, and for a JUnit report.
  bool json_;
  bool quiet_;
  Terminal out_{stdout};
  Terminal err_{stderr};
  ProgressBar progress_{err_};
  std::vector<Warning> warnings_;
  std::size_t warnings_printed_ = 0;
  bool json_begun_ = false;
};

}  // namespace ckpt::app
