#include "findings_output.h"

#include <fmt/format.h>

#include <set>

namespace ckpt::app {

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

}  // namespace ckpt::app
