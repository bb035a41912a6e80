#include "checkpoint/findings.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "ckpt/files.h"

namespace ckpt {
namespace {

std::pair<std::size_t, double> rank_of(const Finding& finding) {
  constexpr std::string_view kKinds[] = {"unsafe",   "damaged", "unreadable", "unfinished",
                                         "checksum", "missing", "unexpected", "shape",
                                         "dtype",    "value",   "non-finite", "all-zero"};
  const double error = finding.max_abs.value_or(0);
  return {std::find(std::begin(kKinds), std::end(kKinds), finding.kind) - std::begin(kKinds),
          std::isnan(error) ? -HUGE_VAL : -error};
}

// Hints for the names of `long_kind` that are a prefix plus a name of `short_kind`.
void match_tails(std::vector<Finding>& findings, std::string_view long_kind,
                 std::string_view short_kind, Option option) {
  std::unordered_map<std::string_view, Finding*> short_names;
  for (Finding& finding : findings) {
    if (finding.kind == short_kind) short_names.emplace(finding.name, &finding);
  }
  for (Finding& finding : findings) {
    if (finding.kind != long_kind) continue;
    const std::string_view name = finding.name;
    for (std::size_t dot = name.find('.'); dot != std::string_view::npos;
         dot = name.find('.', dot + 1)) {
      const auto tail = short_names.find(name.substr(dot + 1));
      if (tail == short_names.end()) continue;
      const std::string prefix = quote(name.substr(0, dot + 1));
      const Message hint = say("the names differ only by the prefix {}", prefix,
                               Remedy{"try", {{option, prefix}}, ""});
      set_hint(finding, hint);
      set_hint(*tail->second, hint);
      break;
    }
  }
}

}  // namespace

Finding make_finding(std::string kind, std::string name, const Message& message) {
  Finding finding{std::move(kind), std::move(name), message.text()};
  finding.wording = message.wording();
  return finding;
}

Finding finding_of(const Error& error) {
  const char* kind = error.code() == ErrorCode::checksum     ? "checksum"
                     : error.code() == ErrorCode::unfinished ? "unfinished"
                                                             : "damaged";
  return make_finding(kind, error.name(), say("{}: {}", printable(error.file()), cause_of(error)));
}

void set_hint(Finding& finding, const Message& hint) {
  finding.hint = hint.text();
  finding.hint_wording = hint.wording();
}

void name_file(Finding& finding, const std::string& path) {
  const Message message =
      say("{}: {}", without_secrets(path), Message(finding.message, finding.wording));
  finding.message = message.text();
  finding.wording = message.wording();
}

void hint_at_prefixes(std::vector<Finding>& findings) {
  match_tails(findings, "missing", "unexpected", Option::strip_prefix);
  match_tails(findings, "unexpected", "missing", Option::add_prefix);
}

void sort_worst_first(std::vector<Finding>& findings) {
  std::stable_sort(findings.begin(), findings.end(),
                   [](const Finding& a, const Finding& b) { return rank_of(a) < rank_of(b); });
}

void append_findings(std::vector<Finding>& findings, std::vector<Finding> more) {
  findings.insert(findings.end(), std::make_move_iterator(more.begin()),
                  std::make_move_iterator(more.end()));
}

}  // namespace ckpt
