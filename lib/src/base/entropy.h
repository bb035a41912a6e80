#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdint>

#include "base/error.h"

namespace ckpt {

/// For names that no other writer picks. `std::random_device` needs /dev, which a bare root lacks.
inline std::uint64_t random_number() {
  std::uint64_t number = 0;
  if (::getentropy(&number, sizeof number) != 0) fail_system("get random bytes", "", errno);
  return number;
}

}  // namespace ckpt
