#include "report/change_words.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

#include "ckpt/text.h"
#include "report/folding.h"
#include "report/listing.h"

namespace ckpt::app {
namespace {

using commands::DiffReport;
using commands::DiffStatus;
using commands::TensorChange;

TensorInfo as_info(const commands::TensorType& type) {
  return {{}, type.dtype, type.shape, 0, type.layout, {}, {}};
}

std::string in_quotes(std::string_view name) {
  constexpr std::size_t kWidest = 200;
  return "'" + shortened(printable(name), kWidest) + "'";
}

// Calls `visit` with each module that holds the name, outermost first, until it returns false.
template <class Visit>
void for_each_module(std::string_view name, Visit&& visit) {
  constexpr std::size_t kDeepest = 32;
  std::size_t dot = name.find('.');
  for (std::size_t depth = 0; dot != std::string_view::npos && depth < kDeepest; ++depth) {
    if (!visit(name.substr(0, dot))) return;
    dot = name.find('.', dot + 1);
  }
}

// The few modules in which everything changed, if they hold all of the changes.
std::vector<std::string> wholly_changed_modules(const DiffReport& report) {
  constexpr std::size_t kMostNamed = 3;
  std::unordered_set<std::string_view> with_same;
  for (const TensorChange& row : report.tensors) {
    if (row.status != DiffStatus::same && row.status != DiffStatus::renamed) continue;
    for_each_module(row.name, [&](std::string_view module) {
      with_same.insert(module);
      return true;
    });
  }
  std::unordered_set<std::string_view> seen;
  NameGroups groups;
  std::size_t count = 0;
  for (const TensorChange& row : report.tensors) {
    if (row.status != DiffStatus::changed) continue;
    std::string_view widest;
    for_each_module(row.name, [&](std::string_view module) {
      if (!with_same.contains(module)) widest = module;
      return widest.empty();
    });
    if (widest.empty()) return {};
    if (seen.insert(widest).second) count = std::max(count, groups.add(widest, "") + 1);
    if (count > kMostNamed) return {};
  }
  std::vector<std::string> names;
  for (std::size_t group = 0; group < count; ++group) {
    for (const FoldedName& name : groups.names(group)) names.push_back(in_quotes(name.text));
  }
  if (names.size() > kMostNamed) names.clear();
  return names;
}

// The innermost module that holds all of the changes, unless it holds everything else too.
std::vector<std::string> common_module(const DiffReport& report) {
  std::optional<std::string_view> common;
  for (const TensorChange& row : report.tensors) {
    if (row.status != DiffStatus::changed) continue;
    const std::string_view name = row.name;
    const std::string_view shared(name.begin(),
                                  common ? std::ranges::mismatch(name, *common).in1 : name.end());
    common = shared.substr(0, shared.rfind('.') + 1);
  }
  const auto is_inside = [&](const TensorChange& row) { return row.name.starts_with(*common); };
  if (!common || std::ranges::all_of(report.tensors, is_inside)) return {};
  return {in_quotes(common->substr(0, common->size() - 1))};
}

std::string place_of_changes(const DiffReport& report) {
  const commands::DiffSummary& sums = report.summary;
  if (sums.changed == 1) {
    return ": " +
           in_quotes(
               std::ranges::find(report.tensors, DiffStatus::changed, &TensorChange::status)->name);
  }
  if (sums.same + sums.renamed == 0) return {};
  std::vector<std::string> names = wholly_changed_modules(report);
  if (names.empty()) names = common_module(report);
  if (names.empty()) return {};
  const std::string last = names.back();
  names.pop_back();
  return fmt::format(", all under {}{}{}", fmt::join(names, ", "), names.empty() ? "" : " and ",
                     last);
}

std::string answer(const DiffReport& report) {
  const commands::DiffSummary& sums = report.summary;
  const std::string all = counted(sums.total(), "tensor");
  if (sums.same == sums.total()) {
    const std::string tensors = sums.same == 0   ? "there are no tensors"
                                : sums.same == 1 ? "the 1 tensor is identical"
                                                 : fmt::format("all {} are identical", all);
    return report.ok ? "nothing differs: " + tensors : tensors;
  }
  std::vector<std::string> clauses;
  const auto add = [&](std::uint64_t count, std::string_view verb) {
    if (count == 0) return;
    clauses.push_back(
        fmt::format("{}{} {}", with_commas(count), clauses.empty() ? " of " + all : "", verb));
  };
  if (sums.changed > 0) add(sums.changed, "changed" + place_of_changes(report));
  for (const auto& [count, what] :
       {std::pair(sums.reshaped, "reshaped"), std::pair(sums.renamed, "renamed"),
        std::pair(sums.added, "added"), std::pair(sums.removed, "removed")})
    add(count, fmt::format("{} {}", count == 1 ? "was" : "were", what));
  add(sums.same, sums.same == 1 ? "is identical" : "are identical");
  return fmt::format("{}", fmt::join(clauses, "; "));
}

// "2 tensors have ..., such as 'a'". Empty if no tensor is so.
template <class Test>
std::string sentence_on(const DiffReport& report, Test&& is_so, std::string_view of_one,
                        std::string_view of_several) {
  const auto first = std::ranges::find_if(report.tensors, is_so);
  if (first == report.tensors.end()) return {};
  const auto count = static_cast<std::uint64_t>(std::ranges::count_if(report.tensors, is_so));
  if (count == 1) return fmt::format("{} {}", in_quotes(first->name), of_one);
  return fmt::format("{} {}, such as {}", counted(count, "tensor"), of_several,
                     in_quotes(first->name));
}

// Tensors that were both renamed and changed are not recognised, so their names have to be.
std::string advice_on_prefix(const DiffReport& report, DiffStatus longer, DiffStatus shorter) {
  std::unordered_set<std::string_view> short_names;
  for (const TensorChange& row : report.tensors) {
    if (row.status == shorter) short_names.insert(row.name);
  }
  std::map<std::string_view, std::uint64_t> counts;
  for (const TensorChange& row : report.tensors) {
    if (row.status != longer) continue;
    const std::string_view name = row.name;
    for_each_module(name, [&](std::string_view module) {
      const std::size_t length = module.size() + 1;
      if (short_names.contains(name.substr(length))) ++counts[name.substr(0, length)];
      return true;
    });
  }
  const auto best = std::ranges::max_element(counts, {}, [](auto& each) { return each.second; });
  if (best == counts.end() || 2 * best->second <= short_names.size()) return {};
  return fmt::format("the added and the removed names differ by a prefix; {} {} compares them",
                     longer == DiffStatus::added ? "--add-prefix" : "--strip-prefix",
                     in_quotes(best->first));
}

bool gained_non_finite(const TensorChange& row) {
  return row.figures && row.figures->non_finite_after > row.figures->non_finite_before;
}

}  // namespace

std::vector<std::string> diff_in_words(const DiffReport& report) {
  std::vector<std::string> sentences = {answer(report)};
  if (const std::size_t count = report.values.size(); count > 0) {
    sentences[0] +=
        fmt::format("; {} {}", counted(count, "other value"), count == 1 ? "differs" : "differ");
  }
  if (const double relative = report.summary.relative.value_or(0); relative > 0)
    sentences.push_back("the relative change over all floating tensors is " + ratio_text(relative));
  sentences.push_back(sentence_on(report, gained_non_finite, "has new NaN or infinite values",
                                  "have new NaN or infinite values"));
  sentences.push_back(sentence_on(
      report, [](const TensorChange& row) { return row.transposed; },
      "is the transpose of what it was", "are the transposes of what they were"));
  sentences.push_back(advice_on_prefix(report, DiffStatus::added, DiffStatus::removed));
  sentences.push_back(advice_on_prefix(report, DiffStatus::removed, DiffStatus::added));
  std::erase(sentences, "");
  return sentences;
}

std::string type_text(const commands::TensorType& type) {
  return dtype_text(as_info(type)) + " " + shape_text(as_info(type));
}

std::string remark_on(const TensorChange& row) {
  std::vector<std::string> remarks;
  if (row.before && row.after) {
    const auto add_if_changed = [&](std::string (*text)(const TensorInfo&)) {
      const std::string was = text(as_info(*row.before));
      const std::string is = text(as_info(*row.after));
      if (was != is) remarks.push_back(was + " → " + is);
    };
    if (row.before != row.after) {
      add_if_changed(dtype_text);
      add_if_changed(shape_text);
    }
  }
  if (row.transposed) remarks.emplace_back("transposed");
  if (row.details_changed) remarks.emplace_back("its details differ");
  if (gained_non_finite(row)) {
    remarks.emplace_back("new NaN or infinity");
  } else if (row.figures && row.figures->norm == 0 && row.figures->distance > 0) {
    remarks.emplace_back("was all zeros");
  } else if (row.figures && row.figures->max_abs == 0 && row.mismatched > 0U) {
    remarks.emplace_back("only in the sign of zeros");
  }
  return fmt::format("{}", fmt::join(remarks, "; "));
}

bool is_larger(double relative, double other) {
  return !std::isnan(other) && !(relative <= other);
}

std::string ratio_text(double ratio) {
  return std::isnan(ratio) ? "nan" : fmt::format("{:.3g}", ratio);
}

std::string bar_of(double part, double whole) {
  constexpr const char* kEighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
  constexpr double kLongest = 12 * 8;
  if (!std::isfinite(part) || part <= 0 || whole <= 0) return {};
  const auto length =
      static_cast<std::size_t>(std::clamp(std::round(part / whole * kLongest), 1.0, kLongest));
  std::string bar;
  for (std::size_t i = 0; i < length / 8; ++i) bar += "█";
  return bar + kEighths[length % 8];
}

}  // namespace ckpt::app
