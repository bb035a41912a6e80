// `--set`, which takes any text and any name, and so has to point out what looks like a slip.
#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/suggestion.h"
#include "base/text.h"
#include "checkpoint/set_value.h"
#include "ckpt/items.h"
#include "codecs/json.h"
#include "model/facts/key_table.h"
#include "model/glob.h"
#include "model/names.h"
#include "model/value_text.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

// Such as .5, +1, 1_000 and 0,5. A padded id such as 007 is text as often as not.
bool looks_like_number(std::string text) {
  if (text.find_first_not_of("0123456789") == std::string::npos) return false;
  if (text.starts_with('+')) text.erase(0, 1);
  std::erase_if(text, [](char c) { return c == '_' || c == ','; });
  double number = 0;
  return !text.empty() && std::from_chars(text.data(), text.data() + text.size(), number).ptr ==
                              text.data() + text.size();
}

// Why `text`, which is not JSON, was probably not meant as a string; empty if it probably was.
std::string doubt_about_text(const Graph& graph, Value old, std::string_view text,
                             const std::string& json_error) {
  constexpr std::pair<std::string_view, std::string_view> kSpellings[] = {
      {"true", "true"},      {"false", "false"},       {"none", "null"},
      {"null", "null"},      {"nan", "NaN"},           {"inf", "Infinity"},
      {"-inf", "-Infinity"}, {"infinity", "Infinity"}, {"-infinity", "-Infinity"}};
  const std::string word = lowercase(trim(text));
  if (word.empty()) return "nothing follows its '='";
  for (const auto& [spelling, json] : kSpellings) {
    if (word == spelling) return fmt::format("JSON spells that value {}", json);
  }
  if (looks_like_number(word)) return "JSON's numbers are spelled like 1000, 0.5 and 1e-4";
  if (word[0] == '\'') return "JSON's strings take double quotes";
  if (word[0] == '(') return "JSON's lists take square brackets";
  if (word[0] == '[' || word[0] == '{' || word[0] == '"') return "it is " + json_error;
  if (old == kAbsent || graph.is(old, Kind::string) || graph.is(old, Kind::none)) return {};
  return fmt::format("the value that it replaces is of the type {}", type_name(graph, old));
}

// One wrong letter in a word, or two in a path. `beta1` and `beta2` are two names, though.
bool is_misspelling(std::string_view name, std::string_view other) {
  constexpr std::size_t kShortest = 5;
  const std::size_t most = name.find('.') == std::string_view::npos ? 1 : 2;
  if (name.size() < kShortest * most || edit_distance(name, other, most) > most) return false;
  const auto letters = [](std::string_view text) {
    std::string kept(text);
    std::erase_if(kept, [](char c) { return c >= '0' && c <= '9'; });
    return kept;
  };
  return letters(name) != letters(other);
}

// Why a new name was probably meant to be an old one, or a nested one; empty if it was not.
std::string doubt_about_name(const Graph& graph, Value root, std::string_view name) {
  std::string misspelt;
  std::string container;
  std::vector<std::string> namesakes;
  bool is_new_key = false;
  int depth = 0;
  const auto consider = [&](const std::string& other, Value value) {
    if (graph.is(value, Kind::tensor)) return;
    if (misspelt.empty() && is_misspelling(name, other)) misspelt = other;
    const bool holds =
        graph.is(value, Kind::dict) || graph.is_sequence(value) || graph.is(value, Kind::object);
    // The writer takes such a name into the table.
    is_new_key |= other == kKeyTable && is_key_table(graph, value) && name.starts_with(kKeyPrefix);
    if (holds && !is_key_table(graph, value) && name.starts_with(other) &&
        name.substr(other.size()).starts_with('.'))
      container = other;
    if (depth > 0 && namesakes.size() < 2 && last_part(other) == last_part(name))
      namesakes.push_back(other);
  };
  walk(graph, root,
       {.leaf = consider,
        .enter =
            [&](const std::string& other, Value value) {
              consider(other, value);
              ++depth;
              return true;
            },
        .leave = [&] { --depth; }});
  if (!misspelt.empty()) return fmt::format("did you mean {}?", quote(misspelt));
  if (!container.empty()) {
    return fmt::format("it does not go into {}; {}", quote(container),
                       nearest_names(graph, root, name));
  }
  // Several are a field of every parameter or layer, as an optimizer's `step` is.
  return namesakes.size() == 1 && !is_new_key ? fmt::format("did you mean {}?", quote(namesakes[0]))
                                              : "";
}

}  // namespace

void assign(Checkpoint& checkpoint, const std::string& assignment) {
  const std::size_t equals = assignment.find('=');
  if (equals == std::string::npos || equals == 0)
    fail_usage("{} is not of the form NAME=JSON", Setting(Option::set, quote(assignment)));
  const std::string name = assignment.substr(0, equals);
  const std::string text = assignment.substr(equals + 1);
  Contents& contents = contents_of(checkpoint);
  Graph& graph = contents.graph;
  const Value old = find_named(graph, contents.root, name);
  const std::string name_doubt = old == kAbsent ? doubt_about_name(graph, contents.root, name) : "";
  std::string text_doubt;
  Value value = kAbsent;
  if (text.starts_with('@')) {
    const std::string path = text.substr(1);
    const std::string json = read_text_file(path);
    value = in_user_file(path, [&] { return parse_users_json(graph, json); });
  } else if (const std::string json_error = damage_in(
                 [&] { parse_json(graph, text, RepeatedKeys::keep_all, NonFinite::accept); });
             json_error.empty()) {
    value = in_user_file({}, [&] { return parse_users_json(graph, text); });
  } else {
    if (!is_utf8(text)) fail_usage("the value of {} is not UTF-8", quote(name));
    text_doubt = doubt_about_text(graph, old, text, json_error);
    value = graph.add_string(text);
  }
  set_value(checkpoint, name, value);
  if (!name_doubt.empty()) {
    contents.warn("set-new-name", name,
                  say("{} adds {} at the top, since no value has that name; {}", Option::set,
                      quote(name), name_doubt));
  }
  if (!text_doubt.empty()) {
    contents.warn("set-as-string", name,
                  say("{} makes {} the string {}; {}. Double quotes around the text say "
                      "that a string is meant",
                      Option::set, quote(name), quote(text), text_doubt));
  }
}

}  // namespace ckpt
