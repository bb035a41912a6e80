#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/message.h"

namespace ckpt {

/// Something that a format notes about a tensor, beyond its elements. Each is a constant, and is
/// known by its address.
struct Annotation {
  std::string_view name;
  /// It is true only of these strides, so an edit that changes them takes it off.
  bool depends_on_strides = false;
  /// What to say when a tensor that has it goes to a format that does not keep it. Optional.
  Warning (*when_lost)() = nullptr;
};

/// The few annotations of one tensor. Some come with a text.
class AnnotationList {
 public:
  struct Entry {
    const Annotation* annotation;
    std::string text;

    bool operator==(const Entry&) const = default;
  };

  AnnotationList() = default;
  AnnotationList(std::initializer_list<const Annotation*> annotations);

  bool has(const Annotation& annotation) const;
  /// Empty if it is not there.
  std::string_view text(const Annotation& annotation) const;
  const std::vector<Entry>& entries() const { return entries_; }

  void set(const Annotation& annotation, bool present = true);
  /// An empty text takes it off.
  void set_text(const Annotation& annotation, std::string text);
  void drop_those_of_strides();

  bool operator==(const AnnotationList&) const = default;

 private:
  std::vector<Entry> entries_;
};

}  // namespace ckpt
