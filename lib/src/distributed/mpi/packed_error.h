#pragma once

#include <string>
#include <tuple>

#include "base/error.h"
#include "runtime/packing.h"

namespace ckpt {

template <>
struct Packing<Setting> {
  static auto fields(auto& self) { return std::tie(self.option, self.value); }
};

template <>
struct Packing<Remedy> {
  static auto fields(auto& self) { return std::tie(self.action, self.any_of, self.effect); }
};

template <>
struct Packing<Problem> {
  static auto fields(auto& self) { return std::tie(self.text, self.about, self.remedies); }
};

/// An error as another rank is told of it.
struct PackedError {
  ErrorKind kind = ErrorKind::io;
  ErrorCode code = ErrorCode::none;
  Wording problems;
  std::string file;
  std::string name;

  static PackedError of(const Error& error) {
    return {error.kind(), error.code(), error.problems(), error.file(), error.name()};
  }

  Error from_rank(unsigned rank) const {
    return {kind, code, say("{} (on rank {})", Message(problems), rank).lines(), file, name};
  }

  static auto fields(auto& self) {
    return std::tie(self.kind, self.code, self.problems, self.file, self.name);
  }
};

}  // namespace ckpt
