#include "model/annotation.h"

#include <algorithm>

namespace ckpt {

Annotations::Annotations(std::initializer_list<const Annotation*> annotations) {
  for (const Annotation* annotation : annotations) set(*annotation);
}

bool Annotations::has(const Annotation& annotation) const {
  return std::any_of(entries_.begin(), entries_.end(),
                     [&](const Entry& each) { return each.annotation == &annotation; });
}

std::string_view Annotations::text(const Annotation& annotation) const {
  for (const Entry& each : entries_) {
    if (each.annotation == &annotation) return each.text;
  }
  return {};
}

void Annotations::set(const Annotation& annotation, bool present) {
  std::erase_if(entries_, [&](const Entry& each) { return each.annotation == &annotation; });
  if (present) entries_.push_back({&annotation, {}});
}

void Annotations::set_text(const Annotation& annotation, std::string text) {
  set(annotation, false);
  if (!text.empty()) entries_.push_back({&annotation, std::move(text)});
}

void Annotations::drop_those_of_strides() {
  std::erase_if(entries_, [](const Entry& each) { return each.annotation->depends_on_strides; });
}

}  // namespace ckpt
