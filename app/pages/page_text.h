#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/commands.h"

namespace ckpt::app {

// Made by embed.cmake.
const char* diff_template();
const char* inspect_template();
const char* scan_template();

/// A page, while its data is put in. That is a JSON object of lists, whose rows are arrays.
class PageText {
 public:
  /// Adds what every page has: the paths that it is about, the answer in words, and the warnings.
  PageText(std::string_view page_template, const std::vector<std::string>& paths,
           const std::vector<std::string>& sentences, const commands::Report& report);

  /// The rows that follow belong to it.
  void begin_list(std::string_view key);

  template <class... Cells>
  void add_row(const Cells&... cells) {
    separate();
    text_ += '[';
    (add(cells), ...);
    text_ += ']';
  }

  std::string finish() &&;

 private:
  void separate();
  /// The script gets it printable, so no text of a file can hide or reorder another.
  void add(std::string_view text);
  void add(const std::string& text) { add(std::string_view(text)); }
  void add(double number);
  void add(std::uint64_t number);

  template <class Cell>
  void add(const std::optional<Cell>& cell) {
    if (cell) return add(*cell);
    separate();
    text_ += "null";
  }

  template <class Cell>
  void add(const std::vector<Cell>& cells) {
    separate();
    text_ += '[';
    for (const Cell& cell : cells) add(cell);
    text_ += ']';
  }

  std::string text_;
  std::string_view rest_;
};

}  // namespace ckpt::app
