#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ckpt/runtime.h"
#include "model/graph.h"
#include "model/names.h"

namespace ckpt {

struct ScanOptions {
  bool finiteness = false;
  bool zeros = false;
  bool digests = false;
};

/// What reading one tensor showed, as far as it was asked for.
struct Scan {
  std::string damage;
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  std::uint64_t first_non_finite = 0;
  bool all_zero = true;
  /// XXH3-128 over the XXH3-128s of the 64 KiB chunks of its bytes, in order. In hexadecimal.
  std::string digest;

  static auto fields(auto& self) {
    return std::tie(self.damage, self.nans, self.infinities, self.first_non_finite, self.all_zero,
                    self.digest);
  }
};

/// Reads every byte of the tensors, once; of an outsized view, without its repeats.
std::vector<Scan> scan_tensors(const Graph& graph, const std::vector<Named>& tensors,
                               ScanOptions options, const Runtime& runtime);

/// The tensors, and those that describe them, such as a sparse tensor's indices.
std::vector<Named> tensors_with_details(const Graph& graph, Value root);

}  // namespace ckpt
