#include "runtime/module_loader.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"

namespace ckpt {
namespace {

// Beside the library's own file or the program, as in a build folder, or wherever it was installed
// with them. Inside Python the program is the interpreter. A bare name leaves the search to the
// dynamic loader, which knows the run path of a program that links the library.
std::string find_module(const Module& module) {
  if (const char* chosen = std::getenv(module.variable); chosen != nullptr && *chosen != '\0')
    return chosen;
  Dl_info own{};
  ::dladdr(reinterpret_cast<void*>(&load_module), &own);
  // For code in the program itself that is its argv[0], which may be any bare name.
  const bool has_path = own.dli_fname != nullptr && own.dli_fname[0] == '/';
  std::error_code absent;
  for (const char* file : {has_path ? own.dli_fname : "", "/proc/self/exe"}) {
    const std::filesystem::path folder = std::filesystem::canonical(file, absent).parent_path();
    if (absent) continue;
    for (const auto& place :
         {folder / module.file, folder / CKPT_MODULES_FROM_PROGRAMS / module.file}) {
      if (std::filesystem::is_regular_file(place, absent)) return place;
    }
  }
  return module.file;
}

}  // namespace

void* load_module(const Module& module, const Message& user) {
  const std::string file = find_module(module);
  void* library =
      ::dlopen(file.c_str(), RTLD_NOW | (module.shares_symbols ? RTLD_GLOBAL : RTLD_LOCAL));
  void* symbol = library != nullptr ? ::dlsym(library, module.entry_point) : nullptr;
  if (symbol != nullptr) return symbol;
  const std::string cause = ::dlerror();
  // Of a file that it has found, the loader gives the whole path.
  if (file != module.file || !cause.starts_with(file + ":"))
    fail_unsupported("the module {} cannot be loaded: {}", module.file, cause);
  fail_unsupported(
      "{} needs the module {}, which is built where {}; build ckpt there, or name the module in {}",
      user, module.file, module.built_where, module.variable);
}

}  // namespace ckpt
