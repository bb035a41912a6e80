#pragma once

namespace ckpt::test {

/// The machine that the stand-in for CUDA pretends to be. Versions are 1000 × major + 10 × minor.
struct Machine {
  int devices = 2;
  int driver_version = 13000;  ///< 0 for none.
  int runtime_version = 13000;
};

inline Machine machine;

}  // namespace ckpt::test
