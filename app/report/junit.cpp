#include "report/junit.h"

#include <fmt/format.h>

#include <set>

#include "ckpt/files.h"
#include "ckpt/text.h"
#include "cli/spelling.h"

namespace ckpt::app {
namespace {

// XML has no way at all to hold most control characters, so they stay escapes.
std::string xml_text(std::string_view text) {
  std::string xml;
  for (const char c : printable(text)) {
    switch (c) {
      case '&': xml += "&amp;"; break;
      case '<': xml += "&lt;"; break;
      case '>': xml += "&gt;"; break;
      case '"': xml += "&quot;"; break;
      default: xml += c;
    }
  }
  return xml;
}

// Empty unless the text starts like XML.
std::string_view root_element(std::string_view text) {
  const auto skip = [&](std::size_t count) { text.remove_prefix(std::min(count, text.size())); };
  while (true) {
    skip(text.find_first_not_of("\xEF\xBB\xBF \t\r\n"));
    if (!text.starts_with('<')) return {};
    if (!text.starts_with("<?") && !text.starts_with("<!"))
      return text.substr(1, text.find_first_of(" \t\r\n/>") - 1);
    const std::string_view end = text.starts_with("<!--") ? "-->" : ">";
    skip(text.find(end));
    skip(end.size());
  }
}

std::string message_of(const Finding& finding) {
  std::string message = with_flags(finding.message, finding.wording);
  if (!finding.hint.empty()) message += "; " + with_flags(finding.hint, finding.hint_wording);
  return message;
}

class Suite {
 public:
  void pass(std::string_view name) { add(name, ""); }
  void skip(std::string_view name, std::string_view reason) {
    ++skipped_;
    add(name, fmt::format(R"(<skipped message="{}"/>)", xml_text(reason)));
  }
  void fail(std::string_view name, std::string_view kind, std::string_view message) {
    ++failures_;
    add(name,
        fmt::format(R"(<failure type="{0}" message="{1}">{1}</failure>)", kind, xml_text(message)));
  }
  /// One failure that lists them all, since most readers show only a case's first.
  void fail(std::string_view name, const std::vector<Finding>& findings) {
    ++failures_;
    const auto line = [](const Finding& finding) {
      return xml_text(fmt::format("{}: {}{}{}", finding.kind, finding.name,
                                  finding.name.empty() ? "" : ": ", message_of(finding)));
    };
    std::string lines;
    for (const Finding& finding : findings) lines.append(line(finding)).push_back('\n');
    const std::size_t more = findings.size() - 1;
    add(name,
        fmt::format(R"(<failure type="{}" message="{}{}">{}</failure>)", findings[0].kind,
                    line(findings[0]), more > 0 ? fmt::format(" (and {} more)", more) : "", lines));
  }
  void abort(std::string_view message) {
    ++errors_;
    add("(checkpoint)", fmt::format(R"(<error message="{0}">{0}</error>)", xml_text(message)));
  }
  bool empty() const { return tests_ == 0; }

  std::string xml(std::string_view name) const {
    const std::string counts =
        fmt::format(R"(tests="{}" failures="{}" errors="{}")", tests_, failures_, errors_);
    return fmt::format(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {0}>\n  <testsuite name=\"{1}\" "
        "{0} skipped=\"{2}\">\n{3}  </testsuite>\n</testsuites>\n",
        counts, xml_text(name), skipped_, cases_);
  }

 private:
  void add(std::string_view name, std::string_view body) {
    ++tests_;
    cases_ += fmt::format("    <testcase classname=\"ckpt.verify\" name=\"{}\">{}</testcase>\n",
                          xml_text(name), body);
  }

  std::string cases_;
  std::size_t tests_ = 0;
  std::size_t failures_ = 0;
  std::size_t errors_ = 0;
  std::size_t skipped_ = 0;
};

void add_checkpoints(const std::vector<commands::CheckpointVerdict>& verdicts, Suite& suite) {
  for (const commands::CheckpointVerdict& each : verdicts)
    each.findings.empty() ? suite.pass(each.path) : suite.fail(each.path, each.findings);
}

void add_names(const commands::VerifyRequest& request, const commands::VerifyReport& report,
               Suite& suite) {
  std::set<std::string_view> failed;
  bool safe = request.options.safe && request.each.empty();
  for (const Finding& finding : report.result.findings) {
    failed.insert(finding.name);
    safe = safe && finding.kind != "unsafe";
    suite.fail(finding.name.empty() ? "(checkpoint)" : finding.name, finding.kind,
               message_of(finding));
  }
  if (report.error) return;
  if (safe) suite.pass("(safe to load)");
  for (const std::string& name : report.tensors) {
    if (!failed.contains(name)) suite.pass(name);
  }
}

std::string command_of(const commands::VerifyRequest& request) {
  std::string command =
      "ckpt verify " + (request.each.empty() ? without_secrets(request.expected) : "--each");
  if (request.actual) command += " " + without_secrets(*request.actual);
  for (const std::string& path : request.each) command.append(" ").append(without_secrets(path));
  return command;
}

}  // namespace

void require_junit_target(const std::string& path) {
  const std::string head = start_of_replaced_file(path, 4096);
  const std::string_view root = root_element(head);
  if (!head.empty() && root != "testsuites" && root != "testsuite") {
    throw Error(ErrorKind::usage,
                "already exists and is not a JUnit report, so --junit does not replace it", path);
  }
}

std::vector<Warning> write_junit(const std::string& path, const commands::VerifyRequest& request,
                                 const commands::VerifyReport& report) {
  Suite suite;
  if (report.checkpoints && !report.checkpoints->empty()) {
    add_checkpoints(*report.checkpoints, suite);
  } else {
    add_names(request, report, suite);
  }
  for (const RoundTrip& trip : report.round_trips.value_or(std::vector<RoundTrip>())) {
    const std::string name = "roundtrip " + trip.format;
    if (trip.status == "passed") suite.pass(name);
    if (trip.status == "skipped") suite.skip(name, trip.reason);
    if (trip.status == "failed") suite.fail(name, "roundtrip", trip.reason);
  }
  if (report.error) suite.abort(report.error->message(as_flag));
  if (suite.empty()) suite.pass("(checkpoint)");

  // Something else may have been put there by now, which for /dev/stderr is no surprise.
  if (!path.starts_with("/dev/")) require_junit_target(path);
  return save_text(path, suite.xml(command_of(request)));
}

}  // namespace ckpt::app
