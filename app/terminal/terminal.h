#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ckpt::app {

enum class Style { plain, bold, dim, red, green, yellow };

/// Standard output or standard error, which may be a terminal.
class Terminal {
 public:
  explicit Terminal(std::FILE* stream);

  void silence() { silent_ = true; }
  bool is_interactive() const { return interactive_; }
  /// Unset if lines may be of any length.
  std::optional<std::size_t> width() const;

  std::string styled(std::string_view text, Style style) const;
  void write(std::string_view text) const;
  void line(std::string_view text = {}) const;
  /// Breaks at spaces to fit the width.
  void wrapped(std::string_view text, std::string_view later_indent = "  ") const;

 private:
  std::FILE* stream_;
  bool interactive_;
  bool coloured_;
  bool silent_ = false;
};

/// The columns that printable text takes: two for a Chinese character, none for an accent.
std::size_t display_width(std::string_view text);

/// Broken at spaces. There is always at least one line.
std::vector<std::string> wrap(std::string_view text, std::size_t width,
                              std::string_view later_indent);

/// At most `width` columns, with an ellipsis for the middle: both ends of a name matter.
std::string shortened(std::string_view text, std::size_t width);

/// "1,234,567"
std::string with_commas(std::uint64_t number);
/// "1 tensor", "1,000 tensors"
std::string counted(std::uint64_t number, std::string_view noun);

}  // namespace ckpt::app
