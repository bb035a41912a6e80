#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace ckpt {

/// The text that each placeholder stands for.
using Bindings = std::map<std::string, std::string>;

/// A name with placeholders, such as "{p}.experts.{e:int}.w1". `{{` and `}}` are plain braces.
class NameTemplate {
 public:
  /// Throws a usage error if the text is malformed.
  explicit NameTemplate(std::string text);

  const std::string& text() const { return text_; }
  std::set<std::string> placeholders() const;
  /// Those that stand for digits.
  std::set<std::string> numbers() const;
  void make_number(const std::string& placeholder);

  /// Unset unless it matches the whole name. A placeholder takes as little text as it can, or as
  /// many digits, and the same text wherever it is repeated.
  std::optional<Bindings> match(std::string_view name) const;
  /// `bindings` has each of its placeholders.
  std::string fill(const Bindings& bindings) const;
  /// With `*` for each placeholder.
  std::string as_glob() const;

 private:
  /// A placeholder, and the plain text after it.
  struct Part {
    std::string placeholder;
    bool is_number = false;
    std::string then = {};
  };
  class Matcher;

  std::string text_;
  std::string start_;
  std::vector<Part> parts_;
};

}  // namespace ckpt
