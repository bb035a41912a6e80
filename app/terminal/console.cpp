#include "terminal/console.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ckpt/text.h"
#include "terminal/interruption.h"

namespace ckpt::app {
namespace {

// Messages have line breaks of their own; any other control character came from a file.
std::string printable_lines(std::string_view text) {
  std::string out;
  for (std::size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    out += printable(text.substr(0, end)) + '\n';
    text.remove_prefix(end + 1);
  }
  return out + printable(text);
}

}  // namespace

Console::Console(bool json, bool quiet) : json_(json), quiet_(quiet) {}

void Console::silence() {
  quiet_ = true;
  out_.silence();
  err_.silence();
}

const Terminal& Console::out() {
  flush_notes();
  return out_;
}

commands::Context Console::context(unsigned threads, MpiJob* job) {
  Runtime runtime{threads, {}, &interrupted(), true};
  if (err_.is_interactive() && !quiet_) {
    runtime.progress = [this](std::string_view phase, std::uint64_t done, std::uint64_t total) {
      progress_.update(phase, done, total);
    };
  }
  return {.runtime = runtime,
          .on_warning = [this](const Warning& warning) { warn(warning); },
          .job = job};
}

void Console::flush_notes() {
  progress_.clear();
  constexpr std::size_t kMostOfOneKind = 5;
  std::map<std::string_view, std::vector<std::string>> printed;
  std::map<std::string_view, std::size_t> left_out;
  const auto print = [&](std::string_view kind, std::string_view message) {
    const bool note = kind == "orientation" || kind == "flattened" || kind == "internal-names" ||
                      kind == "left-behind" || kind == "stored-form" || kind == "not-averaged";
    if (note && quiet_) return;
    err_.line(fmt::format(
        "{} {}", note ? err_.styled("note:", Style::bold) : err_.styled("warning:", Style::yellow),
        printable(message)));
  };
  for (; warnings_printed_ < warnings_.size(); ++warnings_printed_) {
    const Warning& warning = warnings_[warnings_printed_];
    const std::string message = with_flags(warning.message, warning.wording);
    std::vector<std::string>& alike = printed[warning.kind];
    if (std::find(alike.begin(), alike.end(), message) != alike.end()) continue;
    // Each "not-ported" is about another type of layer.
    if (alike.size() >= kMostOfOneKind && warning.kind != "not-ported") {
      ++left_out[warning.kind];
      continue;
    }
    alike.push_back(message);
    print(warning.kind, message);
  }
  for (const auto& [kind, count] : left_out)
    print(kind, fmt::format("and {} more of the kind '{}'; --json lists them all", count, kind));
}

void Console::note_late_interruption(commands::Report& report) {
  // The process is about to die of that signal, which is no exit code of 0.
  if (report.ok && interrupted())
    report.error = Error(ErrorKind::io, "interrupted, but only after the work was done");
}

TextSink Console::json_sink() {
  json_begun_ = true;
  return [&terminal = out()](std::string_view piece) { terminal.write(piece); };
}

void Console::print_error(const Error& error) {
  flush_notes();
  err_.line(fmt::format("{} {}", err_.styled("error:", Style::red),
                        printable_lines(error.message(as_flag))));
  // A report that the error broke off has already ended with it.
  if (json_ && !json_begun_)
    commands::write_json(commands::Report{false, warnings_, error, remote_.transfer()}, as_flag,
                         json_sink());
}

}  // namespace ckpt::app
