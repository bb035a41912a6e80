#include "junit.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>

#include "ckpt/text.h"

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

}  // namespace

void require_junit_target(const std::string& path) {
  std::error_code ignored;
  std::string head;
  if (std::filesystem::is_regular_file(path, ignored)) {
    head.resize(16);
    std::ifstream(path).read(head.data(), 16);
    if (head.find("<?xml") == std::string::npos && head.find("<test") == std::string::npos &&
        std::filesystem::file_size(path, ignored) > 0) {
      throw Error(ErrorKind::usage,
                  "already exists and is not an XML report, so --junit does not replace it", path);
    }
  }
}

void write_junit(const std::string& path, const JunitRun& run) {
  Suite suite;
  std::set<std::string_view> failed;
  for (const Finding& finding : run.findings) {
    failed.insert(finding.name);
    suite.fail(finding.name.empty() ? "(checkpoint)" : finding.name, finding.kind,
               finding.hint.empty() ? finding.message : finding.message + "; " + finding.hint);
  }
  for (const std::string& name : run.tensors) {
    if (run.error.empty() && !failed.contains(name)) suite.pass(name);
  }
  for (const RoundTrip& trip : run.round_trips) {
    const std::string name = "roundtrip " + trip.format;
    if (trip.status == "passed") suite.pass(name);
    if (trip.status == "skipped") suite.skip(name, trip.reason);
    if (trip.status == "failed") suite.fail(name, "roundtrip", trip.reason);
  }
  if (!run.error.empty()) suite.abort(run.error);
  if (suite.empty()) suite.pass("(checkpoint)");

  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  std::ofstream file(path, std::ios::binary);
  file << suite.xml(run.suite);
  file.close();
  if (!file) throw Error(ErrorKind::io, std::string("cannot write: ") + std::strerror(errno), path);
}

}  // namespace ckpt::app
