#include "report/scan.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ckpt/text.h"
#include "report/change_words.h"
#include "terminal/table.h"

namespace ckpt::app {
namespace {

using commands::ScannedCheckpoint;

// Null if no update is finite and above 0.
const ScannedCheckpoint* largest_update(const commands::RunScanReport& report) {
  const ScannedCheckpoint* largest = nullptr;
  for (const ScannedCheckpoint& each : report.checkpoints) {
    const double relative = each.relative.value_or(0);
    if (std::isfinite(relative) && relative > (largest != nullptr ? *largest->relative : 0))
      largest = &each;
  }
  return largest;
}

}  // namespace

std::vector<std::string> scan_in_words(const commands::RunScanReport& report) {
  if (report.checkpoints.empty()) return {"the folder has no checkpoint of a run"};
  const auto unread = static_cast<std::uint64_t>(std::ranges::count_if(
      report.checkpoints, [](const ScannedCheckpoint& each) { return !each.problem.empty(); }));
  std::string answer = counted(report.checkpoints.size(), "checkpoint");
  if (unread > 0) answer += fmt::format(", of which {} cannot be read", with_commas(unread));
  if (report.first_non_finite) {
    const ScannedCheckpoint& first = report.checkpoints[*report.first_non_finite];
    answer += fmt::format("; the first NaN or infinity is at {}, in '{}'", printable(first.id),
                          printable(first.first_non_finite));
  } else if (unread < report.checkpoints.size()) {
    answer +=
        unread > 0 ? "; the others have no NaN or infinity" : ", without a NaN or an infinity";
  }
  std::vector<std::string> sentences = {answer};
  if (const ScannedCheckpoint* largest = largest_update(report)) {
    sentences.push_back(fmt::format("the largest update is {}, at {}, where '{}' moved most",
                                    ratio_text(*largest->relative), printable(largest->id),
                                    printable(largest->most_changed)));
  }
  return sentences;
}

void print_scan(const commands::RunScanReport& report, const Terminal& out) {
  if (report.checkpoints.empty()) return;
  const ScannedCheckpoint* largest = largest_update(report);
  Table table({{"ID"},
               {"NORM", true},
               {"UPDATE", true},
               {""},
               {"NON-FINITE", true},
               {"METRICS", false, true}});
  for (const ScannedCheckpoint& each : report.checkpoints) {
    std::string metrics;
    for (const auto& [name, figure] : each.metrics)
      metrics += fmt::format("{}{}={:.4g}", metrics.empty() ? "" : " ", printable(name), figure);
    table.add({printable(each.id),
               each.problem.empty() ? fmt::format("{:.6g}", each.norm) : "unreadable",
               each.relative ? ratio_text(*each.relative) : "",
               largest != nullptr ? bar_of(each.relative.value_or(0), *largest->relative) : "",
               each.non_finite > 0 ? with_commas(each.non_finite) : "", metrics});
  }
  out.line();
  table.print(out);
}

}  // namespace ckpt::app
