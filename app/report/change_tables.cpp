#include "report/change_tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "ckpt/text.h"
#include "report/change_words.h"
#include "report/folding.h"
#include "terminal/table.h"

namespace ckpt::app {
namespace {

using commands::DiffReport;
using commands::DiffStatus;
using commands::TensorChange;

constexpr std::size_t kUsualRows = 20;

struct RowLimit {
  std::size_t rows;
  bool may_fold;
};

/// One tensor, or several that differ only in their numbers.
struct ChangeRow {
  const TensorChange* first;
  std::size_t group;
  std::uint64_t members = 0;
  double norm = 0;
  double distance = 0;
  double max_abs = 0;
  std::uint64_t mismatched = 0;
  double elements = 0;

  void add(const TensorChange& row) {
    ++members;
    mismatched += row.mismatched.value_or(0);
    if (!row.figures) return;
    double count = 1;
    for (const std::int64_t size : row.after->shape.value()) count *= static_cast<double>(size);
    elements += count;
    norm = std::hypot(norm, row.figures->norm);
    distance = std::hypot(distance, row.figures->distance);
    if (is_larger(row.figures->max_abs, max_abs)) max_abs = row.figures->max_abs;
  }

  /// Below 0 if it has no figures.
  double relative() const {
    if (!first->figures) return -1;
    if (members == 1) return first->figures->relative;
    return distance == 0 ? 0 : distance / norm;
  }
};

/// Some of the tensors as the rows of a table.
class ChangeRows {
 public:
  template <class Test>
  ChangeRows(const DiffReport& report, Test&& is_wanted, RowLimit limit)
      : folded_(limit.may_fold &&
                std::cmp_greater(std::ranges::count_if(report.tensors, is_wanted), limit.rows)) {
    for (const TensorChange& row : report.tensors) {
      if (!is_wanted(row)) continue;
      const std::size_t group = folded_ ? group_of(row) : rows.size();
      if (group == rows.size()) rows.push_back({&row, group});
      rows[group].add(row);
    }
  }

  std::string name_of(const ChangeRow& row) const {
    return folded_ ? folded_name(names_, row) : printable(row.first->name);
  }
  std::string earlier_name_of(const ChangeRow& row) const {
    return folded_ ? folded_name(earlier_names_, row) : printable(row.first->from);
  }

  /// Returns how many tensors that leaves out.
  std::uint64_t keep_first(std::size_t count) {
    std::uint64_t left_out = 0;
    for (; rows.size() > count; rows.pop_back()) left_out += rows.back().members;
    return left_out;
  }

  std::vector<ChangeRow> rows;

 private:
  std::size_t group_of(const TensorChange& row) {
    const bool shows_type = row.status == DiffStatus::added || row.status == DiffStatus::removed;
    const std::size_t earlier = earlier_patterns_.add(row.from, "");
    const std::size_t group = names_.add(
        row.name, fmt::format("{} {} {} {}", earlier, row.figures.has_value(), remark_on(row),
                              shows_type ? type_text(row.after ? *row.after : *row.before) : ""));
    earlier_names_.add(row.from, std::to_string(group));
    return group;
  }

  static std::string folded_name(const NameGroups& names, const ChangeRow& row) {
    std::string text;
    for (const FoldedName& name : names.names(row.group))
      text += (text.empty() ? "" : ", ") + printable(name.text);
    return text;
  }

  bool folded_;
  NameGroups names_;
  NameGroups earlier_patterns_;  // Keeps names apart whose earlier names do not fold together.
  NameGroups earlier_names_;     // In the same groups as `names_`.
};

std::string member_count(const ChangeRow& row) {
  return row.members > 1 ? "×" + with_commas(row.members) : "";
}

// Never 0% or 100% unless it is.
std::string share_text(const ChangeRow& row) {
  if (!row.first->mismatched) return {};
  if (!row.first->figures || row.mismatched == 0) return with_commas(row.mismatched);
  const double percent = 100 * static_cast<double>(row.mismatched) / row.elements;
  if (percent < 1) return with_commas(row.mismatched);
  return fmt::format("{:.0f}%", percent < 100 ? std::min(percent, 99.0) : 100);
}

void print_table(const Table& table, bool has_rows, std::uint64_t left_out, std::string_view noun,
                 const Terminal& out) {
  if (!has_rows) return;
  out.line();
  table.print(out);
  if (left_out == 0) return;
  out.wrapped(fmt::format("and {} more {}{}; --all lists them", with_commas(left_out), noun,
                          left_out == 1 ? "" : "s"));
}

template <class Row, class Figure>
double largest_finite(const std::vector<Row>& rows, Figure&& figure) {
  double largest = 0;
  for (const Row& row : rows) {
    if (std::isfinite(figure(row))) largest = std::max(largest, figure(row));
  }
  return largest;
}

void print_changed(const DiffReport& report, RowLimit limit, const Terminal& out) {
  ChangeRows changed(
      report, [](const TensorChange& row) { return row.status == DiffStatus::changed; }, limit);
  std::ranges::stable_sort(changed.rows, is_larger, &ChangeRow::relative);
  const std::uint64_t left_out = changed.keep_first(limit.rows);
  const double largest =
      largest_finite(changed.rows, [](const ChangeRow& row) { return row.relative(); });
  const auto rows = [&](const Table::RowVisitor& add) {
    for (const ChangeRow& row : changed.rows) {
      const bool measured = row.first->figures.has_value();
      add({{changed.name_of(row), member_count(row), measured ? ratio_text(row.relative()) : "",
            bar_of(row.relative(), largest), measured ? ratio_text(row.max_abs) : "",
            share_text(row), remark_on(*row.first)}});
    }
  };
  print_table(Table({{"CHANGED", false, true},
                     {"", true},
                     {"RELATIVE", true},
                     {""},
                     {"MAX ABS", true},
                     {"DIFFER", true},
                     {"", false, true, Style::dim}},
                    rows),
              !changed.rows.empty(), left_out, "tensor", out);
}

void print_modules(std::vector<commands::ModuleChange> modules, std::size_t most_rows,
                   const Terminal& out) {
  const auto relative = [](const commands::ModuleChange& each) {
    return each.summary.relative.value_or(-1);
  };
  const std::size_t left_out = modules.size() - std::min(modules.size(), most_rows);
  if (left_out > 0) std::ranges::stable_sort(modules, is_larger, relative);
  modules.resize(modules.size() - left_out);
  const double largest = largest_finite(modules, relative);
  Table table({{"MODULE", false, true}, {"DIFFER", true}, {"RELATIVE", true}, {""}});
  for (const commands::ModuleChange& each : modules) {
    const commands::DiffSummary& sums = each.summary;
    table.add({printable(each.name),
               with_commas(sums.total() - sums.same) + " of " + with_commas(sums.total()),
               sums.relative ? ratio_text(*sums.relative) : "", bar_of(relative(each), largest)});
  }
  print_table(table, !modules.empty(), left_out, "module", out);
}

void print_structure(const DiffReport& report, DiffStatus status, const char* heading,
                     RowLimit limit, const Terminal& out) {
  ChangeRows found(
      report, [&](const TensorChange& row) { return row.status == status; }, limit);
  const std::uint64_t left_out = found.keep_first(limit.rows);
  const auto rows = [&](const Table::RowVisitor& add) {
    for (const ChangeRow& row : found.rows) {
      const TensorChange& first = *row.first;
      add({{found.name_of(row), member_count(row),
            status == DiffStatus::renamed ? found.earlier_name_of(row)
            : status == DiffStatus::reshaped
                ? remark_on(first)
                : type_text(first.after ? *first.after : *first.before)}});
    }
  };
  print_table(Table({{heading, false, true},
                     {"", true},
                     {status == DiffStatus::renamed ? "FROM" : "", false, true}},
                    rows),
              !found.rows.empty(), left_out, "tensor", out);
}

// Where two long texts start alike, each from shortly before the place at which they part.
std::string value_excerpt(std::string_view text, std::string_view other) {
  constexpr std::size_t kWidest = 60;
  constexpr std::size_t kLead = 20;
  if (text.empty()) return "-";
  auto start = static_cast<std::size_t>(std::ranges::mismatch(text, other).in1 - text.begin());
  start = start < kWidest - kLead ? 0 : start - kLead;
  std::size_t end = std::min(text.size(), start + kWidest);
  while (start > 0 && (text[start] & 0xC0) == 0x80) --start;
  while (end < text.size() && (text[end] & 0xC0) == 0x80) ++end;
  return (start > 0 ? "…" : "") + printable(text.substr(start, end - start)) +
         (end < text.size() ? "…" : "");
}

void print_values(const DiffReport& report, std::size_t most_rows, const Terminal& out) {
  const std::size_t count = std::min(report.values.size(), most_rows);
  const auto rows = [&](const Table::RowVisitor& add) {
    for (std::size_t i = 0; i < count; ++i) {
      const commands::ValueChange& value = report.values[i];
      add({{printable(value.name), value_excerpt(value.before, value.after),
            value_excerpt(value.after, value.before), printable(value.note)}});
    }
  };
  print_table(Table({{"VALUE", false, true},
                     {"BEFORE", false, true},
                     {"AFTER", false, true},
                     {"", false, true, Style::dim}},
                    rows),
              count > 0, report.values.size() - count, "value", out);
}

}  // namespace

void print_changes(const DiffReport& report, std::optional<unsigned> top, bool all,
                   const Terminal& out) {
  if (report.ok) return;
  const RowLimit limit = {all ? SIZE_MAX : top.value_or(kUsualRows), !all && !top};
  if (report.modules) {
    print_modules(*report.modules, top ? *top : SIZE_MAX, out);
  } else {
    print_changed(report, limit, out);
  }
  print_structure(report, DiffStatus::reshaped, "RESHAPED", limit, out);
  print_structure(report, DiffStatus::renamed, "RENAMED", limit, out);
  print_structure(report, DiffStatus::added, "ADDED", limit, out);
  print_structure(report, DiffStatus::removed, "REMOVED", limit, out);
  print_values(report, limit.rows, out);
}

}  // namespace ckpt::app
