#include "base/json_writer.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/catch.h"

namespace ckpt::test {
namespace {

std::string as_json(std::string_view text, JsonStyle style) {
  return JsonWriter(style).value(text).finish();
}

std::string one_row(JsonStyle style) {
  JsonWriter json(style);
  json.begin_object().member("name", "w").member("shape", std::vector{2, 3}).end();
  return json.finish();
}

}  // namespace

TEST_CASE("A row of JSON is on one line, with or without spaces") {
  CHECK(one_row({}) == R"({"name": "w", "shape": [2, 3]})");
  CHECK(one_row({.compact = true}) == R"({"name":"w","shape":[2,3]})");
}

TEST_CASE("JSON can have a line for each row") {
  JsonWriter json;
  json.begin_object(JsonLayout::line_each).key("rows").begin_array(JsonLayout::line_each);
  json.begin_object().member("a", 1).end().begin_object().end().end();
  json.key("none").begin_array(JsonLayout::line_each).end().end();
  CHECK(json.finish() == "{\n  \"rows\": [\n    {\"a\": 1},\n    {}\n  ],\n  \"none\": []\n}");
}

TEST_CASE("JSON takes numbers of any size, and text that is JSON already") {
  JsonWriter json({.compact = true});
  json.begin_array().value(std::numeric_limits<std::uint64_t>::max()).value(-1).value(2U);
  json.value(1.0).value(std::nan("")).value(true).value(std::optional<int>());
  json.raw("18446744073709551616").raw("[1,").continue_raw("2]").end();
  CHECK(json.finish() ==
        R"([18446744073709551615,-1,2,1.0,"nan",true,null,18446744073709551616,[1,2]])");
}

TEST_CASE("A JSON string keeps UTF-8 or escapes it, and never holds a bad byte") {
  CHECK(as_json("名\"\\\n\x1b", {}) == R"("名\"\\\n\u001b")");
  CHECK(as_json("名😀\x7f", {.ensure_ascii = true}) == R"("\u540d\ud83d\ude00\u007f")");
  CHECK(as_json("a\xff", {}) == R"("a\ufffd")");
  CHECK(as_json("a\xff", {.ensure_ascii = true}) == R"("a\ufffd")");
}

TEST_CASE("A long JSON string reaches the sink whole, in small pieces") {
  std::string text;
  for (int i = 0; i < 100'000; ++i) text += "名😀";
  std::string received;
  std::size_t longest = 0;
  JsonWriter json({}, [&](std::string_view piece) {
    received += piece;
    longest = std::max(longest, piece.size());
  });
  CHECK(json.value(text).finish().empty());
  CHECK((received == '"' + text + '"'));
  CHECK(longest < 65536);
}

}  // namespace ckpt::test
