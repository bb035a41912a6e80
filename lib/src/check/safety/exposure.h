#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "check/safety/globals.h"
#include "ckpt/runtime.h"
#include "ckpt/tensor.h"

namespace ckpt {

/// What loading one file in Python could run.
struct Exposure {
  /// If a global has several, the last counts.
  enum class Use : std::uint8_t {
    harmless,
    attribute,  ///< It is fetched from another global, with `getattr`.
    fetches,    ///< It is `getattr`, and does nothing else.
    unrestricted,
  };

  std::map<Global, Use> globals;
  /// The kinds of framework's program that it holds, each of which the user can allow by name.
  std::set<std::string_view> programs;
  bool has_python_code = false;
  std::string_view archive_kind;  ///< Set if it is, or holds, an archive that is not looked into.
  std::string unread;             ///< The first reason why some of its pickles are not known.
};

/// Adds every pickle that a loader could find in a file, or in one item of a file. It goes by the
/// bytes, and uses `name` only to tell how sure it is that they are meant as a pickle.
void scan_file(std::string_view name, const SourcePtr& file, PickleRole role, Exposure& exposure,
               const Runtime& runtime);

}  // namespace ckpt
