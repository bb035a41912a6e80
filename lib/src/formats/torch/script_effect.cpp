#include "formats/torch/script_effect.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <vector>

namespace ckpt {
namespace {

using Tokens = std::vector<std::string>;

/// A hash of a row of tokens that does not depend on how the row was put together. So a variable
/// can stand for its whole expression, however long that has grown.
struct Expression {
  std::uint64_t sum = 0;
  std::uint64_t scale = 1;

  static Expression of(std::string_view token) {
    return {digest_of(token).low, 0x9E3779B97F4A7C15};
  }

  void append(const Expression& more) {
    sum = sum * more.scale + more.sum;
    scale *= more.scale;
  }
};

bool is_name(const std::string& token) {
  return token[0] == '_' || std::isalpha(static_cast<unsigned char>(token[0])) != 0;
}

/// Follows the statements of functions that have no branches.
class Flow {
 public:
  void take(const Tokens& statement) {
    if (statement.size() < 2) return;
    if (statement[0] == "def") return take_parameters(statement);
    if (statement[0] == "return") {
      results_ = digest_of(std::to_string(evaluate(statement, 1).sum), results_);
      return;
    }
    const auto equals = std::ranges::find(statement, "=");
    if (equals == statement.end()) return;
    const Expression value =
        evaluate(statement, static_cast<std::size_t>(equals - statement.begin()) + 1);
    const bool unpacks = statement[1] == ",";
    if (statement[1] == "=" || statement[1] == ":") variables_[statement[0]] = value;
    for (auto name = statement.begin(); unpacks && name < equals; name += 2) {
      variables_[*name] = value;
      variables_[*name].append(Expression::of(std::to_string(name - statement.begin())));
    }
  }

  Digest results() const { return results_; }

 private:
  void take_parameters(const Tokens& heading) {
    variables_.clear();
    for (std::size_t i = 1; i + 1 < heading.size(); ++i) {
      if (is_name(heading[i]) && heading[i + 1] == ":" &&
          (heading[i - 1] == "(" || heading[i - 1] == ","))
        variables_.emplace(heading[i], Expression::of("#" + std::to_string(variables_.size())));
    }
  }

  // Brackets that only group, and commas, come and go with the temporaries.
  Expression evaluate(const Tokens& tokens, std::size_t first) const {
    Expression result;
    std::vector<bool> is_call;
    for (std::size_t i = first; i < tokens.size(); ++i) {
      const std::string& token = tokens[i];
      bool counts = token != ",";
      if (token == "(") is_call.push_back(counts = i > first && is_name(tokens[i - 1]));
      if (token == ")" && !is_call.empty()) {
        counts = is_call.back();
        is_call.pop_back();
      }
      if (!counts) continue;
      const bool is_member_or_keyword =
          tokens[i - 1] == "." || (i + 1 < tokens.size() && tokens[i + 1] == "=");
      const auto variable = is_member_or_keyword ? variables_.end() : variables_.find(token);
      result.append(variable != variables_.end() ? variable->second : Expression::of(token));
    }
    return result;
  }

  std::map<std::string, Expression> variables_;
  Digest results_;
};

}  // namespace

ScriptEffect::ScriptEffect()
    : dotted_token_(R"re(("(?:[^"\\]|\\.)*"|[A-Za-z_][\w.]*\(?|-?\d[\w.]*))re", RE2::Latin1),
      token_(R"re(("(?:[^"\\]|\\.)*"|-?\d[\w.]*|\w+|[^ ]))re", RE2::Latin1),
      branch_(R"(\n *(?:if|for|while|with) )", RE2::Latin1) {}

Digest ScriptEffect::of(const std::string& text) const {
  Digest digest = of_calls(text);
  if (!RE2::PartialMatch(text, branch_)) digest += of_results(text);
  return digest;
}

Digest ScriptEffect::of_calls(const std::string& text) const {
  Digest calls;
  std::set<std::string> literals;
  re2::StringPiece rest(text);
  for (std::string word; RE2::FindAndConsume(&rest, dotted_token_, &word);) {
    if (word.ends_with('(')) {
      calls = digest_of(word, calls);
    } else if (word.find_first_of("\"-0123456789") == 0 || word == "True" || word == "False") {
      literals.insert(word);
    }
  }
  for (const std::string& literal : literals) calls += digest_of(literal);
  return calls;
}

Digest ScriptEffect::of_results(const std::string& text) const {
  Flow flow;
  Tokens statement;
  int open_brackets = 0;
  re2::StringPiece rest(text);
  for (std::string token; RE2::FindAndConsume(&rest, token_, &token);) {
    if (token == "(" || token == "[") ++open_brackets;
    if (token == ")" || token == "]") --open_brackets;
    if (token != "\n") {
      statement.push_back(token);
    } else if (open_brackets <= 0) {
      flow.take(statement);
      statement.clear();
    }
  }
  return flow.results();
}

}  // namespace ckpt
