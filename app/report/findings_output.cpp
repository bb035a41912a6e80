#include "report/findings_output.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace ckpt::app {
namespace {

template <class File>
void print_paths(std::string_view label, const std::vector<File>& files, const Terminal& out) {
  if (files.empty()) return;
  constexpr std::size_t kMost = 20;
  std::string text = fmt::format("{}: ", label);
  for (std::size_t i = 0; i < std::min(files.size(), kMost); ++i)
    text += (i > 0 ? ", " : "") + printable(files[i].path);
  if (files.size() > kMost)
    text += fmt::format(" and {} more; --json lists them all", with_commas(files.size() - kMost));
  out.wrapped(text);
}

}  // namespace

void print_findings(const std::vector<Finding>& findings, const Terminal& out) {
  std::set<std::string_view> prefix_hints;
  for (const Finding& finding : findings) {
    const std::string name =
        finding.name.empty() ? "" : out.styled(printable(finding.name), Style::bold) + ": ";
    out.line(fmt::format("{} {}{}", out.styled(fmt::format("{:<10}", finding.kind), Style::red),
                         name, printable(finding.message)));
    // One prefix tends to explain every name, and is said once, at the end.
    if (finding.kind == "missing" || finding.kind == "unexpected") {
      prefix_hints.insert(finding.hint);
    } else if (!finding.hint.empty()) {
      out.line(fmt::format("{:<10} {} {}", "", out.styled("hint:", Style::yellow),
                           printable(finding.hint)));
    }
  }
  for (const std::string_view hint : prefix_hints) {
    if (!hint.empty())
      out.line(fmt::format("{} {}", out.styled("hint:", Style::yellow), printable(hint)));
  }
}

void add_findings(const std::vector<Finding>& findings, JsonDocument& document) {
  document.begin_list("findings");
  for (const Finding& finding : findings) {
    JsonObject object;
    object.text("name", finding.name).text("kind", finding.kind);
    if (finding.mismatched) object.count("mismatched", *finding.mismatched);
    if (finding.max_abs) object.number("max_abs", *finding.max_abs);
    if (finding.first_index) object.raw("first_index", format_shape(*finding.first_index));
    if (finding.max_index) object.raw("max_index", format_shape(*finding.max_index));
    object.text("message", finding.message);
    if (!finding.hint.empty()) object.text("hint", finding.hint);
    document.item(object);
  }
}

void print_whole(std::string_view label, const std::vector<CheckedFile>& files,
                 const Terminal& out) {
  std::vector<CheckedFile> whole = files;
  std::erase_if(whole, [](const CheckedFile& file) { return !file.whole; });
  print_paths(label, whole, out);
}

void print_unchecked(std::string_view label, const std::vector<UncheckedFile>& files,
                     const Terminal& out) {
  print_paths(label, files, out);
}

void add_unchecked(const std::vector<UncheckedFile>& files, JsonDocument& document) {
  document.begin_list("unchecked");
  for (const UncheckedFile& file : files)
    document.item(JsonObject().text("path", file.path).text("reason", file.reason));
}

}  // namespace ckpt::app
