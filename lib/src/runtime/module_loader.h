#pragma once

#include <string_view>

#include "base/message.h"

namespace ckpt {

/// A shared library of ours around a heavy dependency, which is loaded only when it is first used.
struct Module {
  const char* file;
  const char* entry_point;  ///< Its one symbol, whose name ends with the version of its interface.
  const char* variable;     ///< Of the environment: names the file, wherever it is.
  std::string_view built_where;
  /// Whether libraries that are loaded later see the symbols that it brings. MPI's plug-ins must.
  bool shares_symbols = false;
};

/// Returns the entry point. The module is never unloaded. If it is not installed, the error says
/// that `user` needs it.
void* load_module(const Module& module, const Message& user);

}  // namespace ckpt
