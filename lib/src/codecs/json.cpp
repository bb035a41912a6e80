#include "codecs/json.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>

#include "base/big_integer.h"
#include "base/limits.h"
#include "base/text.h"

namespace ckpt {
namespace {

/// A number that the parser was shown as 0.0.
struct StandIn {
  std::size_t position;  // Among the numbers of the text.
  double number;
};

// The parser has no option for these words. Their stand-ins are as long, so that errors keep their
// line and column.
std::deque<StandIn> replace_non_finite(std::string& text) {
  std::deque<StandIn> stand_ins;
  std::size_t numbers = 0;
  for (std::size_t at = 0; at < text.size();) {
    if (text[at] == '"') {
      for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2U : 1U;
      ++at;
      continue;
    }
    const std::size_t end = std::min(text.find_first_of("\"[]{}:, \t\r\n", at), text.size());
    const std::string_view word = std::string_view(text).substr(at, end - at);
    if (word == "NaN" || word == "Infinity" || word == "-Infinity") {
      stand_ins.push_back({numbers, word == "NaN" ? NAN : word[0] == '-' ? -HUGE_VAL : HUGE_VAL});
      text.replace(at, word.size(), std::string("0.").append(word.size() - 2, '0'));
    }
    if (text[at] == '-' || (text[at] >= '0' && text[at] <= '9')) ++numbers;
    at = std::max(end, at + 1);
  }
  return stand_ins;
}

/// Builds nodes straight from the parser's events: a document tree would take ten times the memory.
class GraphBuilder {
 public:
  GraphBuilder(Graph& graph, RepeatedKeys repeated, std::deque<StandIn> stand_ins)
      : graph_(graph), repeated_(repeated), stand_ins_(std::move(stand_ins)) {}

  Value result() const { return pending_.back(); }

  bool null() { return add(graph_.add_none()); }
  bool boolean(bool flag) { return add(graph_.add_bool(flag)); }
  bool number_integer(std::int64_t number) { return add_number(graph_.add_integer(number)); }
  bool number_unsigned(std::uint64_t number) {
    return std::in_range<std::int64_t>(number) ? number_integer(static_cast<std::int64_t>(number))
                                               : add_number(graph_.add_unsigned(number));
  }
  bool number_float(double number, const std::string& text) {
    if (!stand_ins_.empty() && stand_ins_.front().position == numbers_) {
      number = stand_ins_.front().number;
      stand_ins_.pop_front();
    }
    const auto integer = big_integer_from_decimal(text);
    return add_number(integer ? graph_.add_big_integer(*integer) : graph_.add_real(number));
  }
  bool string(const std::string& text) { return add(graph_.add_string(text)); }
  bool key(const std::string& text) { return string(text); }
  static bool binary(const nlohmann::json::binary_t& /*never in text*/) { return false; }

  bool start_object(std::size_t /*size*/) { return open(); }
  bool start_array(std::size_t /*size*/) { return open(); }
  bool end_array() { return close(Kind::list); }
  bool end_object() {
    if (repeated_ == RepeatedKeys::refuse) refuse_repeated_keys();
    return close(Kind::dict);
  }

  static bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                          const std::exception& error) {
    // The library's messages start with "[json.exception.parse_error.101] parse error ".
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);
    if (message.starts_with("parse error ")) message.remove_prefix(12);
    fail_damaged("not valid JSON: {}", printable(message.substr(0, 300)));
  }

 private:
  bool add(Value value) {
    pending_.push_back(value);
    return true;
  }

  bool add_number(Value value) {
    ++numbers_;
    return add(value);
  }

  bool open() {
    // Our own encodings take a few levels of JSON for each level of a value.
    if (starts_.size() >= std::size_t{4} * limits::kNesting) {
      fail(ErrorKind::limit, "JSON is nested more than {} levels deep", starts_.size());
    }
    starts_.push_back(pending_.size());
    return true;
  }

  bool close(Kind kind) {
    const Value container = graph_.add_container(kind, std::span(pending_).subspan(starts_.back()));
    pending_.resize(starts_.back());
    starts_.pop_back();
    return add(container);
  }

  void refuse_repeated_keys() const {
    std::vector<std::string_view> keys;
    for (std::size_t i = starts_.back(); i < pending_.size(); i += 2)
      keys.push_back(graph_.text(pending_[i]));
    std::sort(keys.begin(), keys.end());
    const auto twice = std::adjacent_find(keys.begin(), keys.end());
    if (twice != keys.end())
      fail_damaged("the key {} appears twice in one JSON object", quote(*twice));
  }

  Graph& graph_;
  RepeatedKeys repeated_;
  std::deque<StandIn> stand_ins_;
  std::size_t numbers_ = 0;
  std::vector<Value> pending_;
  std::vector<std::size_t> starts_;
};

/// Counts the line breaks that the parser passes, since its events have no position.
class LineCountingIterator {
 public:
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  LineCountingIterator(const char* at, std::size_t& line) : at_(at), line_(&line) {}

  reference operator*() const { return *at_; }
  LineCountingIterator& operator++() {
    if (*at_++ == '\n') ++*line_;
    return *this;
  }
  bool operator==(const LineCountingIterator&) const = default;

 private:
  const char* at_;
  std::size_t* line_;
};

class LineNotingBuilder : public GraphBuilder {
 public:
  LineNotingBuilder(Graph& graph, std::string_view text, const std::size_t& line, JsonLines& lines)
      : GraphBuilder(graph, RepeatedKeys::keep_all, {}), text_(text), line_(line), lines_(lines) {}

  bool key(const std::string& text) {
    GraphBuilder::key(text);
    lines_[result()] = line_;
    return true;
  }
  bool start_object(std::size_t size) {
    first_lines_.push_back(line_);
    return GraphBuilder::start_object(size);
  }
  bool end_object() {
    GraphBuilder::end_object();
    lines_[result()] = first_lines_.back();
    first_lines_.pop_back();
    return true;
  }
  // The commonest slip, which the library words as an unexpected bracket.
  bool parse_error(std::size_t position, const std::string& token,
                   const std::exception& error) const {
    const std::string_view read = text_.substr(0, position);
    if ((read.ends_with(']') || read.ends_with('}')) &&
        trim(read.substr(0, read.size() - 1)).ends_with(','))
      fail_damaged("not valid JSON: at line {}, a bracket follows a comma after the last item",
                   line_);
    return GraphBuilder::parse_error(position, token, error);
  }

 private:
  std::string_view text_;
  const std::size_t& line_;
  JsonLines& lines_;
  std::vector<std::size_t> first_lines_;
};

// The library would take a NUL for the end of the text.
void refuse_nul(std::string_view text) {
  if (const std::size_t nul = text.find('\0'); nul != std::string_view::npos)
    fail_damaged("not valid JSON: there is a NUL character at byte {}", nul);
}

}  // namespace

Value parse_json(Graph& graph, std::string_view text, RepeatedKeys repeated, NonFinite non_finite) {
  refuse_nul(text);
  std::string strict;
  std::deque<StandIn> stand_ins;
  if (non_finite == NonFinite::accept) {
    stand_ins = replace_non_finite(strict.assign(text));
    text = strict;
  }
  GraphBuilder builder(graph, repeated, std::move(stand_ins));
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &builder);
  return builder.result();
}

Value parse_commented_json(Graph& graph, std::string_view text, JsonLines& lines) {
  refuse_nul(text);
  std::size_t line = 1;
  LineNotingBuilder builder(graph, text, line, lines);
  nlohmann::json::sax_parse(LineCountingIterator(text.data(), line),
                            LineCountingIterator(text.data() + text.size(), line), &builder,
                            nlohmann::json::input_format_t::json, /*strict=*/true,
                            /*ignore_comments=*/true);
  return builder.result();
}

}  // namespace ckpt
