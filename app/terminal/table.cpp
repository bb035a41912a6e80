#include "terminal/table.h"

#include <algorithm>
#include <utility>

namespace ckpt::app {
namespace {

constexpr std::size_t kGap = 2;

std::size_t total_of(const std::vector<std::size_t>& widths) {
  std::size_t total = 0;
  for (const std::size_t width : widths) total += width > 0 ? width + kGap : 0;
  return total - std::min(total, kGap);
}

}  // namespace

void Table::add(std::vector<std::string> cells, std::string below) {
  rows_.push_back({std::move(cells), std::move(below)});
}

void Table::for_each_row(const RowVisitor& visit) const {
  const auto visit_filled = [&](Row row) {
    row.cells.resize(columns_.size());
    visit(std::move(row));
  };
  std::for_each(rows_.begin(), rows_.end(), visit_filled);
  if (made_rows_) made_rows_(visit_filled);
}

// A column with nothing in it gets no width, and is left out.
std::vector<std::size_t> Table::natural_widths() const {
  std::vector<std::size_t> widths(columns_.size());
  for_each_row([&](const Row& row) {
    for (std::size_t i = 0; i < widths.size(); ++i)
      widths[i] = std::max(widths[i], display_width(row.cells[i]));
  });
  for (std::size_t i = 0; i < widths.size(); ++i) {
    if (widths[i] > 0) widths[i] = std::max(widths[i], columns_[i].heading.size());
  }
  return widths;
}

std::size_t Table::natural_width() const {
  return total_of(natural_widths());
}

std::vector<std::size_t> Table::widths_within(std::size_t available) const {
  std::vector<std::size_t> widths = natural_widths();
  // Even in a pipe, one outsized name must not pad every row.
  constexpr std::size_t kWidestPadding = 1000;
  for (std::size_t& width : widths) width = std::min(width, kWidestPadding);
  for (std::size_t& width : widths) width = std::min(width, available);
  for (const bool any_column : {false, true}) {
    const std::size_t narrowest = any_column ? 3 : 16;
    while (total_of(widths) > available) {
      std::size_t* widest = nullptr;
      for (std::size_t i = 0; i < widths.size(); ++i) {
        if ((any_column || columns_[i].shrinks) &&
            widths[i] > (widest != nullptr ? *widest : narrowest))
          widest = &widths[i];
      }
      if (widest == nullptr) break;
      --*widest;
    }
  }
  return widths;
}

void Table::print(const Terminal& out) const {
  const std::optional<std::size_t> available = out.width();
  const std::vector<std::size_t> widths = widths_within(available.value_or(SIZE_MAX));
  const auto print_row = [&](const std::vector<std::string>& cells, bool heading) {
    std::string line;
    std::size_t pending_spaces = 0;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (widths[i] == 0) continue;
      const std::string text = shortened(cells[i], available ? widths[i] : SIZE_MAX);
      const std::size_t padding = widths[i] - std::min(widths[i], display_width(text));
      if (columns_[i].right_aligned) pending_spaces += padding;
      if (!text.empty())
        line.append(std::exchange(pending_spaces, 0), ' ') +=
            out.styled(text, heading ? Style::bold : columns_[i].style);
      pending_spaces += kGap + (columns_[i].right_aligned ? 0 : padding);
    }
    if (!line.empty()) out.line(line);
  };
  std::vector<std::string> headings;
  headings.reserve(columns_.size());
  for (const Column& column : columns_) headings.push_back(column.heading);
  print_row(headings, true);
  for_each_row([&](Row row) {
    std::vector<std::string>& cells = row.cells;
    for (std::string& line :
         wrap(cells.back(), columns_.back().wraps && available ? widths.back() : SIZE_MAX, "")) {
      cells.back() = std::move(line);
      print_row(cells, false);
      cells.assign(cells.size(), {});
    }
    if (!row.below.empty()) out.wrapped(row.below, "    ");
  });
}

}  // namespace ckpt::app
