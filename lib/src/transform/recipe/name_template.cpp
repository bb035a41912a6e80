#include "transform/recipe/name_template.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace ckpt {
namespace {

constexpr std::string_view kDigits = "0123456789";

bool is_placeholder_name(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c >= 0x80;
  });
}

}  // namespace

class NameTemplate::Matcher {
 public:
  Matcher(const NameTemplate& owner, std::string_view name)
      : owner_(owner), name_(name), texts_(owner.parts_.size()) {}

  bool matches(std::size_t index, std::string_view rest) {
    if (index == texts_.size()) return rest.empty();
    const Part& part = owner_.parts_[index];
    for (std::size_t earlier = 0; earlier < index; ++earlier) {
      if (owner_.parts_[earlier].placeholder == part.placeholder)
        return rest.starts_with(texts_[earlier]) && takes(index, rest, texts_[earlier].size());
    }
    if (part.is_number) {
      for (std::size_t size = std::min(rest.find_first_not_of(kDigits), rest.size()); size > 0;
           --size) {
        if (takes(index, rest, size)) return true;
      }
      return false;
    }
    if (index + 1 == texts_.size())
      return rest.ends_with(part.then) && takes(index, rest, rest.size() - part.then.size());
    for (std::size_t size = rest.find(part.then); size != std::string_view::npos;
         size = rest.find(part.then, size + 1)) {
      if (takes(index, rest, size)) return true;
    }
    return false;
  }

  Bindings bindings() const {
    Bindings all;
    for (std::size_t i = 0; i < texts_.size(); ++i) all[owner_.parts_[i].placeholder] = texts_[i];
    return all;
  }

 private:
  bool takes(std::size_t index, std::string_view rest, std::size_t size) {
    constexpr std::size_t kMostTries = 1'000'000;
    if (++tries_ > kMostTries) {
      fail(ErrorKind::limit, "{} could match {} in too many ways; use fewer placeholders",
           quote(owner_.text_), quote(name_));
    }
    const std::string& then = owner_.parts_[index].then;
    texts_[index] = rest.substr(0, size);
    return rest.substr(size).starts_with(then) &&
           matches(index + 1, rest.substr(size + then.size()));
  }

  const NameTemplate& owner_;
  std::string_view name_;
  std::vector<std::string_view> texts_;
  std::size_t tries_ = 0;
};

NameTemplate::NameTemplate(std::string text) : text_(std::move(text)) {
  constexpr std::size_t kMostPlaceholders = 32;
  if (text_.empty()) fail_usage("a name cannot be empty");
  for (std::string_view rest = text_; !rest.empty();) {
    std::string& plain = parts_.empty() ? start_ : parts_.back().then;
    const bool doubled = rest.starts_with("{{") || rest.starts_with("}}");
    if (doubled || (rest[0] != '{' && rest[0] != '}')) {
      plain += rest[0];
      rest.remove_prefix(doubled ? 2 : 1);
      continue;
    }
    const std::size_t end = rest.find_first_of("{}", 1);
    if (rest[0] == '}' || end == std::string_view::npos || rest[end] != '}')
      fail_usage("{} has a '{}' without its partner", quote(text_), rest[0]);
    const std::string_view inside = rest.substr(1, end - 1);
    const std::string name = without_suffix(inside, ":int");
    if (!is_placeholder_name(name)) {
      fail_usage("{} in {} is no placeholder; write {{x}} for any text, or {{x:int}} for digits",
                 quote(rest.substr(0, end + 1)), quote(text_));
    }
    if (parts_.size() == kMostPlaceholders)
      fail(ErrorKind::limit, "{} has more than {} placeholders", quote(text_), kMostPlaceholders);
    parts_.push_back({name, name != inside});
    rest.remove_prefix(end + 1);
  }
}

std::set<std::string> NameTemplate::placeholders() const {
  std::set<std::string> names;
  for (const Part& part : parts_) names.insert(part.placeholder);
  return names;
}

std::set<std::string> NameTemplate::numbers() const {
  std::set<std::string> names;
  for (const Part& part : parts_) {
    if (part.is_number) names.insert(part.placeholder);
  }
  return names;
}

void NameTemplate::make_number(const std::string& placeholder) {
  for (Part& part : parts_) part.is_number |= part.placeholder == placeholder;
}

std::optional<Bindings> NameTemplate::match(std::string_view name) const {
  if (!name.starts_with(start_) || (!parts_.empty() && !name.ends_with(parts_.back().then)))
    return std::nullopt;
  Matcher matcher(*this, name);
  if (!matcher.matches(0, name.substr(start_.size()))) return std::nullopt;
  return matcher.bindings();
}

std::string NameTemplate::fill(const Bindings& bindings) const {
  std::string name = start_;
  for (const Part& part : parts_) name.append(bindings.at(part.placeholder)).append(part.then);
  return name;
}

std::string NameTemplate::as_glob() const {
  std::string glob = start_;
  for (const Part& part : parts_) glob.append("*").append(part.then);
  return glob;
}

}  // namespace ckpt
