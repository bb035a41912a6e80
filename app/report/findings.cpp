#include "report/findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "ckpt/text.h"
#include "cli/spelling.h"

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
  std::set<std::string> shared_hints;
  for (const Finding& finding : findings) {
    const std::string name =
        finding.name.empty() ? "" : out.styled(printable(finding.name), Style::bold) + ": ";
    out.line(fmt::format("{} {}{}", out.styled(fmt::format("{:<10}", finding.kind), Style::red),
                         name, printable(with_flags(finding.message, finding.wording))));
    const std::string hint = with_flags(finding.hint, finding.hint_wording);
    // One prefix tends to explain every name, so it is said once, at the end. So is how to allow.
    if (finding.kind == "missing" || finding.kind == "unexpected" || finding.kind == "unsafe") {
      shared_hints.insert(hint);
    } else if (!hint.empty()) {
      out.line(
          fmt::format("{:<10} {} {}", "", out.styled("hint:", Style::yellow), printable(hint)));
    }
  }
  for (const std::string& hint : shared_hints) {
    if (!hint.empty())
      out.line(fmt::format("{} {}", out.styled("hint:", Style::yellow), printable(hint)));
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

}  // namespace ckpt::app
