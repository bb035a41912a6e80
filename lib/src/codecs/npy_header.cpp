#include "codecs/npy_header.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"
#include "base/limits.h"
#include "base/text.h"
#include "codecs/numpy_types.h"
#include "model/tensor.h"

namespace ckpt {
namespace {

constexpr std::uint64_t kLongestHeader = kMiB;

/// Reads the few Python literals that a header is made of.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    unsigned seen = 0;
    expect('{');
    items_until('}', [&] {
      const std::string_view key = string();
      expect(':');
      if (key == "descr") {
        seen |= 1;
        const char* begin = skip_space().data();
        header_.item_size = descr(true);
        header_.descr.assign(begin, rest_.data());
      } else if (key == "fortran_order") {
        seen |= 2;
        header_.fortran_order = accept("True");
        if (!header_.fortran_order && !accept("False")) malformed();
      } else if (key == "shape") {
        seen |= 4;
        header_.shape = shape();
      } else {
        malformed();
      }
    });
    if (seen != 7 || !skip_space().empty()) malformed();
    return header_;
  }

 private:
  [[noreturn]] void malformed() const {
    fail_damaged("the npy header is malformed near {}", quote(rest_.substr(0, 20)));
  }

  std::string_view skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_;
  }

  bool accept(std::string_view word) {
    if (!skip_space().starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  void expect(char c) {
    if (!accept({&c, 1})) malformed();
  }

  template <class Item>
  void items_until(char closing, Item&& item) {
    while (!accept({&closing, 1})) {
      item();
      if (!accept(",")) return expect(closing);
    }
  }

  std::string_view string() {
    if (!skip_space().starts_with('\'') && !rest_.starts_with('"')) malformed();
    std::size_t end = 1;
    while (end < rest_.size() && rest_[end] != rest_[0]) end += rest_[end] == '\\' ? 2U : 1U;
    if (end >= rest_.size()) malformed();
    return std::exchange(rest_, rest_.substr(end + 1)).substr(1, end - 1);
  }

  Shape shape() {
    Shape dimensions;
    expect('(');
    items_until(')', [&] {
      const std::size_t digits =
          std::min(skip_space().find_first_not_of("0123456789"), rest_.size());
      const auto dimension = parse_integer(rest_.substr(0, digits));
      if (!dimension) malformed();
      dimensions.push_back(*dimension);
      rest_.remove_prefix(digits);
      accept("L");
    });
    return dimensions;
  }

  // Returns the size of one element.
  std::uint64_t descr(bool outermost) {
    const DepthGuard guard(depth_);
    if (!accept("[")) return simple_type(string(), outermost);
    std::uint64_t size = 0;
    items_until(']', [&] {
      expect('(');
      if (accept("(")) {
        items_until(')', [&] { string(); });
      } else {
        string();
      }
      expect(',');
      const auto field = static_cast<std::int64_t>(descr(false));
      Shape repeats = accept(",") && skip_space().starts_with('(') ? shape() : Shape{};
      repeats.push_back(field);
      size += element_count(repeats);
      expect(')');
    });
    return size;
  }

  std::uint64_t simple_type(std::string_view code, bool outermost) {
    const bool big_endian = code.starts_with('>');
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    if (code.starts_with('O')) {
      header_.holds_objects = true;
      return 0;
    }
    if (outermost) {
      header_.dtype = dtype_of_numpy_code(code);
      header_.big_endian = big_endian;
    }
    const auto count =
        code.empty() ? std::nullopt : parse_integer(code.substr(1, code.find('[') - 1));
    if (!count || code.find_first_of("biufcSUVMm") != 0) {
      fail_damaged("{} is not a NumPy dtype", quote(code));
    }
    return element_count({*count, code[0] == 'U' ? 4 : 1});
  }

  std::string_view rest_;
  NpyHeader header_;
  int depth_ = 0;
};

}  // namespace

NpyHeader read_npy_header(const Source& file) {
  const std::string start = read_string(file, 0, 12);
  if (!start.starts_with(kNpyMagic)) fail_damaged("this does not start like an npy file");
  const int major = static_cast<unsigned char>(start[6]);
  if (major < 1 || major > 3) fail_unsupported("npy version {} is not one of 1 to 3", major);
  const std::uint64_t offset = major == 1 ? 10 : 12;
  const std::uint64_t size =
      major == 1 ? load<std::uint16_t>(&start[8]) : load<std::uint32_t>(&start[8]);
  if (size > kLongestHeader) {
    fail(ErrorKind::limit, "an npy header of {} is over the limit of 1 MiB", format_size(size));
  }
  const std::string text = read_string(file, offset, size);
  // NumPy reads on, with every element a byte out of place.
  if (text.ends_with('\r') && read_string(file, offset + size, 1) == "\n")
    fail_damaged("its line ends were changed to CRLF, as by a transfer in text mode");
  NpyHeader header = HeaderParser(major == 3 ? text : latin1_to_utf8(text)).parse();
  header.data_offset = offset + size;
  return header;
}

std::string npy_preamble(std::string_view descr, bool fortran_order, const Shape& shape) {
  const std::string list = format_shape(shape);
  std::string text = fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': ({}{}), }}", descr,
                                 fortran_order ? "True" : "False", list.substr(1, list.size() - 2),
                                 shape.size() == 1 ? "," : "");
  const bool ascii = std::all_of(text.begin(), text.end(), [](char c) { return (c & 0x80) == 0; });
  const int major = !ascii ? 3 : text.size() < 65000 ? 1 : 2;
  const std::size_t offset = major == 1 ? 10 : 12;
  text.resize(round_up(offset + text.size() + 1, 64) - offset - 1, ' ');
  std::string preamble = std::string(kNpyMagic) + static_cast<char>(major) + '\0';
  append_number(preamble, static_cast<std::uint32_t>(text.size() + 1));
  preamble.resize(offset);
  return preamble + text + '\n';
}

}  // namespace ckpt
