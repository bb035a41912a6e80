#include "base/message.h"

#include <algorithm>

namespace ckpt {

Message& Message::operator+=(const Message& more) {
  if (more.lines_.empty()) return *this;
  if (lines_.empty()) return *this = more;
  Problem& last = lines_.back();
  const Problem& first = more.lines_.front();
  last.text.back() += first.text.front();
  last.text.insert(last.text.end(), first.text.begin() + 1, first.text.end());
  last.about.insert(last.about.end(), first.about.begin(), first.about.end());
  last.remedies.insert(last.remedies.end(), first.remedies.begin(), first.remedies.end());
  lines_.insert(lines_.end(), more.lines_.begin() + 1, more.lines_.end());
  return *this;
}

Message& Message::operator+=(Remedy remedy) {
  if (lines_.empty()) *this = "";
  lines_.back().remedies.push_back(std::move(remedy));
  return *this;
}

void Message::add_line(const Message& line) {
  lines_.insert(lines_.end(), line.lines_.begin(), line.lines_.end());
}

std::string Message::text_without_remedies() const {
  return spell(lines_, [](const Setting&) { return std::string(); });
}

Wording Message::wording() const {
  const auto names_option = [](const Problem& line) {
    return !line.about.empty() || !line.remedies.empty();
  };
  return std::any_of(lines_.begin(), lines_.end(), names_option) ? lines_ : Wording();
}

Warning make_warning(std::string kind, std::string name, const Message& message) {
  return {std::move(kind), std::move(name), message.text(), message.wording()};
}

}  // namespace ckpt
