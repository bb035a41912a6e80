#include "model/annotation.h"

#include <algorithm>

namespace ckpt {

AnnotationList::AnnotationList(std::initializer_list<const Annotation*> annotations) {
  for (const Annotation* annotation : annotations) set(*annotation);
}

bool AnnotationList::has(const Annotation& annotation) const {
  return std::any_of(entries_.begin(), entries_.end(),
                     [&](const Entry& each) { return each.annotation == &annotation; });
}

std::string_view AnnotationList::text(const Annotation& annotation) const {
  for (const Entry& each : entries_) {
    if (each.annotation == &annotation) return each.text;
  }
  return {};
}

void AnnotationList::set(const Annotation& annotation, bool present) {
  std::erase_if(entries_, [&](const Entry& each) { return each.annotation == &annotation; });
  if (present) entries_.push_back({&annotation, {}});
}

void AnnotationList::set_text(const Annotation& annotation, std::string text) {
  set(annotation, false);
  if (!text.empty()) entries_.push_back({&annotation, std::move(text)});
}

void AnnotationList::drop_those_of_strides() {
  std::erase_if(entries_, [](const Entry& each) { return each.annotation->depends_on_strides; });
}

}  // namespace ckpt
