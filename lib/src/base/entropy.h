#pragma once

#include <unistd.h>

#include <cstdint>
#include <random>

namespace ckpt {

/// For names that no other writer picks. On some processors `std::random_device` needs /dev, which
/// a bare root lacks, and `getentropy` needs Linux 3.17.
inline std::uint64_t random_number() {
  std::uint64_t number = 0;
  if (::getentropy(&number, sizeof number) == 0) return number;
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace ckpt
