#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "base/error.h"

// Values as bytes, for another process of the same program. A struct takes part if it is trivially
// copyable, or has `static auto fields(auto& self)` that ties its members.
namespace ckpt {

/// Specialised for a public struct, which cannot have that member.
template <class T>
struct Packing {
  template <class Self>
  static auto fields(Self& self) -> decltype(Self::fields(self)) {
    return Self::fields(self);
  }
};

template <class T>
void pack_into(std::string& out, const T& value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    pack_into(out, value.size());
    out += value;
  } else if constexpr (requires { Packing<T>::fields(value); }) {
    std::apply([&](const auto&... field) { (pack_into(out, field), ...); },
               Packing<T>::fields(value));
  } else {
    pack_into(out, value.size());
    for (const auto& item : value) pack_into(out, item);
  }
}

template <class T>
void unpack_from(std::string_view& in, T& value) {
  const auto require = [&](std::size_t size) {
    if (size > in.size()) fail_usage("the ranks do not all run the same build of ckpt");
  };
  if constexpr (std::is_trivially_copyable_v<T>) {
    require(sizeof value);
    std::memcpy(&value, in.data(), sizeof value);
    in.remove_prefix(sizeof value);
  } else if constexpr (requires { Packing<T>::fields(value); }) {
    std::apply([&](auto&... field) { (unpack_from(in, field), ...); }, Packing<T>::fields(value));
  } else {
    std::size_t size = 0;
    unpack_from(in, size);
    require(size);
    if constexpr (std::is_same_v<T, std::string>) {
      value = in.substr(0, size);
      in.remove_prefix(size);
    } else {
      value.resize(size);
      for (auto& item : value) unpack_from(in, item);
    }
  }
}

template <class T>
std::string pack(const T& value) {
  std::string out;
  pack_into(out, value);
  return out;
}

template <class T>
T unpack(std::string_view bytes) {
  T value{};
  unpack_from(bytes, value);
  return value;
}

}  // namespace ckpt
