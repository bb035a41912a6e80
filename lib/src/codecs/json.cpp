#include "codecs/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "model/big_integer.h"
#include "model/limits.h"
#include "model/text.h"

namespace ckpt {
namespace {

/// Builds nodes straight from the parser's events: a document tree would take ten times the memory.
class GraphBuilder {
 public:
  GraphBuilder(Graph& graph, RepeatedKeys repeated) : graph_(graph), repeated_(repeated) {}

  Value result() const { return pending_.back(); }

  bool null() { return add(graph_.add_none()); }
  bool boolean(bool flag) { return add(graph_.add_bool(flag)); }
  bool number_integer(std::int64_t number) { return add(graph_.add_integer(number)); }
  bool number_unsigned(std::uint64_t number) {
    return std::in_range<std::int64_t>(number) ? number_integer(static_cast<std::int64_t>(number))
                                               : add(graph_.add_unsigned(number));
  }
  bool number_float(double number, const std::string& text) {
    const auto integer = big_integer_from_decimal(text);
    return add(integer ? graph_.add_big_integer(*integer) : graph_.add_real(number));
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
  std::vector<Value> pending_;
  std::vector<std::size_t> starts_;
};

}  // namespace

Value parse_json(Graph& graph, std::string_view text, RepeatedKeys repeated) {
  // The library would take a NUL for the end of the text.
  if (const std::size_t nul = text.find('\0'); nul != std::string_view::npos) {
    fail_damaged("not valid JSON: there is a NUL character at byte {}", nul);
  }
  GraphBuilder builder(graph, repeated);
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &builder);
  return builder.result();
}

}  // namespace ckpt
