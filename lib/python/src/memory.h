#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <unordered_map>
#include <vector>

#include "ckpt/tree.h"

namespace ckpt::python {

namespace nb = nanobind;

/// The memory of Python's tensors, which it keeps alive. It needs the GIL.
class TensorMemory {
 public:
  /// A view of what a `Memory` of the package exports, with a storage of its own.
  Tensor borrow(nb::handle memory);
  /// Gives the arrays of `tree` that overlap one storage, which is how ties are recognised and
  /// shared memory is copied once.
  void join_overlapping(Tree& tree) const;

 private:
  struct Stretch {
    nb::ndarray<nb::ro> owner;
    bool on_host = true;
    void* stream = nullptr;
    SourcePtr storage = {};

    SourcePtr storage_of(std::uint64_t size) const;
  };

  std::unordered_map<const Source*, Stretch> stretches_;
};

}  // namespace ckpt::python
