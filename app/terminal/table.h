#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "terminal/terminal.h"

namespace ckpt::app {

/// Aligned columns that fit the terminal. Cells are printable text.
class Table {
 public:
  struct Column {
    std::string heading;
    bool right_aligned = false;
    bool shrinks = false;  ///< Gives up width first.
    Style style = Style::plain;
    bool wraps = false;  ///< For a last column of prose, which goes on below instead of being cut.
  };

  struct Row {
    std::vector<std::string> cells;
    std::string below = {};  ///< Goes on a line of its own under the row.
  };
  using RowVisitor = std::function<void(Row)>;
  using Rows = std::function<void(const RowVisitor&)>;

  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}
  /// For rows that may be too many to hold. They are made once to be measured, and again to print.
  Table(std::vector<Column> columns, Rows rows)
      : columns_(std::move(columns)), made_rows_(std::move(rows)) {}

  void add(std::vector<std::string> cells, std::string below = {});
  /// The width that it would like.
  std::size_t natural_width() const;
  void print(const Terminal& out) const;

 private:
  void for_each_row(const RowVisitor& visit) const;
  std::vector<std::size_t> natural_widths() const;
  std::vector<std::size_t> widths_within(std::size_t available) const;

  std::vector<Column> columns_;
  std::vector<Row> rows_;
  Rows made_rows_;
};

}  // namespace ckpt::app
