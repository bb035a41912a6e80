#include "terminal/console.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "cli/spelling.h"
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

void add_error(const Error& error, JsonDocument& document) {
  document.raw("error", JsonObject()
                            .text("kind", to_string(error.kind()))
                            .text("message", error.message(as_flag))
                            .str());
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

Runtime Console::runtime(unsigned threads) {
  Runtime runtime{threads, {}, &interrupted(), true};
  if (err_.is_interactive() && !quiet_) {
    runtime.progress = [this](std::string_view phase, std::uint64_t done, std::uint64_t total) {
      progress_.update(phase, done, total);
    };
  }
  return runtime;
}

void Console::warn(const std::vector<Warning>& warnings) {
  for (const Warning& warning : warnings) spell_as_flags(warnings_.emplace_back(warning));
}

void Console::flush_notes() {
  progress_.clear();
  constexpr std::size_t kMostOfOneKind = 5;
  std::map<std::string_view, std::vector<std::string_view>> printed;
  std::map<std::string_view, std::size_t> left_out;
  const auto print = [&](std::string_view kind, std::string_view message) {
    const bool note = kind == "orientation" || kind == "flattened" || kind == "internal-names";
    if (note && quiet_) return;
    err_.line(fmt::format(
        "{} {}", note ? err_.styled("note:", Style::bold) : err_.styled("warning:", Style::yellow),
        printable(message)));
  };
  for (; warnings_printed_ < warnings_.size(); ++warnings_printed_) {
    const Warning& warning = warnings_[warnings_printed_];
    std::vector<std::string_view>& alike = printed[warning.kind];
    if (std::find(alike.begin(), alike.end(), warning.message) != alike.end()) continue;
    // Each "not-ported" is about another type of layer.
    if (alike.size() >= kMostOfOneKind && warning.kind != "not-ported") {
      ++left_out[warning.kind];
      continue;
    }
    alike.emplace_back(warning.message);
    print(warning.kind, warning.message);
  }
  for (const auto& [kind, count] : left_out)
    print(kind, fmt::format("and {} more of the kind '{}'; --json lists them all", count, kind));
}

void Console::print_json(bool ok, const std::function<void(JsonDocument&)>& add_members) {
  JsonDocument& document = document_.emplace(out());
  add_members(document);
  // The process is about to die of that signal, which is no exit code of 0.
  const bool cut_off = ok && interrupted();
  if (cut_off)
    add_error(Error(ErrorKind::io, "interrupted, but only after the work was done"), document);
  end_json(ok && !cut_off);
}

void Console::end_json(bool ok) {
  JsonDocument& document = document_.value();
  document.begin_list("warnings");
  for (const Warning& warning : warnings_) {
    document.item(JsonObject()
                      .text("kind", warning.kind)
                      .text("name", warning.name)
                      .text("message", warning.message));
  }
  document.end(ok);
}

void Console::print_error(const Error& error) {
  flush_notes();
  err_.line(fmt::format("{} {}", err_.styled("error:", Style::red),
                        printable_lines(error.message(as_flag))));
  if (!json_) return;
  // One that the error broke off is completed.
  JsonDocument& document = document_ ? *document_ : document_.emplace(out_);
  if (document.has_ended()) return;
  add_error(error, document);
  end_json(false);
}

}  // namespace ckpt::app
