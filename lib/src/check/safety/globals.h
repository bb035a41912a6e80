#pragma once

#include <compare>
#include <string>
#include <string_view>

// Which of the classes and functions that a pickle names only construct data.
namespace ckpt {

struct Global {
  std::string module;
  std::string name;  ///< From protocol 4 on, dots in it walk through attributes.

  std::string dotted() const { return module + '.' + name; }
  bool is(std::string_view in, std::string_view called) const {
    return module == in && name == called;
  }
  auto operator<=>(const Global&) const = default;
};

/// Some globals are at home in one kind of file only.
enum class PickleRole { data, distributed_metadata, torchscript };

/// Whether it is harmless whatever it is called with.
bool is_constructor(const Global& global, PickleRole role);

}  // namespace ckpt
