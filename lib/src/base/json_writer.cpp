// nlohmann escapes the strings. The punctuation, and strings that need no escape, are written here:
// `ordered_json::dump` of each row, or of each string, takes 210 million instructions for a listing
// of 20,000 tensors, which is more than all the rest of `inspect --json`.
#include "base/json_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "ckpt/text.h"

namespace ckpt {
namespace {

constexpr std::size_t kPieceSize = 16384;

// A table, since every byte of a long listing is looked at.
constexpr auto kStandsForItself = [] {
  std::array<bool, 256> table{};
  for (std::size_t c = ' '; c <= '~'; ++c) table[c] = c != '"' && c != '\\';
  return table;
}();

bool needs_no_escape(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](unsigned char c) { return kStandsForItself[c]; });
}

// A string can take many megabytes, so it is escaped in pieces that end with a character.
std::string_view first_piece(std::string_view text) {
  std::size_t end = std::min(text.size(), kPieceSize);
  while (end < text.size() && (text[end] & 0xC0) == 0x80) ++end;
  return text.substr(0, end);
}

}  // namespace

JsonWriter::JsonWriter(JsonStyle style, Sink sink) : style_(style), sink_(std::move(sink)) {}

// A listing is a million short pieces, and `std::string` makes a call for each.
inline char* JsonWriter::room_for(std::size_t count) {
  if (text_.size() - size_ < count) text_.resize(size_ + count + std::min(size_, kPieceSize));
  return text_.data() + std::exchange(size_, size_ + count);
}

inline void JsonWriter::put(char character) {
  *room_for(1) = character;
}

inline void JsonWriter::put(std::string_view text) {
  std::ranges::copy(text, room_for(text.size()));
}

JsonWriter& JsonWriter::begin_object(JsonLayout layout) {
  return begin('{', '}', layout);
}

JsonWriter& JsonWriter::begin_array(JsonLayout layout) {
  return begin('[', ']', layout);
}

JsonWriter& JsonWriter::begin(char opener, char closer, JsonLayout layout) {
  begin_item();
  put(opener);
  open_.push_back({closer, layout});
  return *this;
}

JsonWriter& JsonWriter::end() {
  const Container ended = open_.back();
  open_.pop_back();
  if (ended.layout == JsonLayout::line_each && ended.has_items) begin_line();
  put(ended.closer);
  return *this;
}

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  put(':');
  if (!style_.compact) put(' ');
  after_key_ = true;
  return *this;
}

JsonWriter& JsonWriter::value(std::string_view text) {
  begin_item();
  append_quoted(text);
  return *this;
}

JsonWriter& JsonWriter::value(double number) {
  return raw(json_number(number));
}

JsonWriter& JsonWriter::value(std::int64_t number) {
  const fmt::format_int digits(number);
  return raw({digits.data(), digits.size()});
}

JsonWriter& JsonWriter::value(std::uint64_t number) {
  const fmt::format_int digits(number);
  return raw({digits.data(), digits.size()});
}

JsonWriter& JsonWriter::raw(std::string_view json) {
  begin_item();
  return continue_raw(json);
}

JsonWriter& JsonWriter::continue_raw(std::string_view json) {
  put(json);
  flush_if_full();
  return *this;
}

std::string JsonWriter::finish() {
  text_.resize(std::exchange(size_, 0));
  std::string text = std::exchange(text_, {});
  if (!sink_) return text;
  sink_(text);
  return {};
}

void JsonWriter::begin_item() {
  if (std::exchange(after_key_, false) || open_.empty()) return;
  flush_if_full();
  const bool follows = std::exchange(open_.back().has_items, true);
  if (follows) put(',');
  if (open_.back().layout == JsonLayout::line_each) {
    begin_line();
  } else if (follows && !style_.compact) {
    put(' ');
  }
}

void JsonWriter::begin_line() {
  put('\n');
  std::memset(room_for(2 * open_.size()), ' ', 2 * open_.size());
}

void JsonWriter::append_quoted(std::string_view text) {
  put('"');
  while (!text.empty()) {
    const std::string_view piece = first_piece(text);
    text.remove_prefix(piece.size());
    if (needs_no_escape(piece)) {
      put(piece);
    } else {
      // Short of escaping all, nlohmann lets C1 controls and the marks that reorder text through.
      using Json = nlohmann::ordered_json;
      const std::string quoted =
          style_.ensure_ascii ? Json(piece).dump(-1, ' ', true, Json::error_handler_t::replace)
                              : json_string(piece);
      put(std::string_view(quoted).substr(1, quoted.size() - 2));
    }
    flush_if_full();
  }
  put('"');
}

void JsonWriter::flush_if_full() {
  if (size_ < kPieceSize || !sink_) return;
  sink_({text_.data(), size_});
  size_ = 0;
}

}  // namespace ckpt
