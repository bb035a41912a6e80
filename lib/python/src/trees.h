#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <map>
#include <tuple>
#include <vector>

#include "ckpt/tree.h"

// Python's values to and from the library's.
namespace ckpt::python {

namespace nb = nanobind;

/// A checkpoint over the memory of a Python value's tensors, which it keeps alive.
/// It is made and destroyed with the GIL held.
class Borrowed {
 public:
  /// `adapt` turns whatever is not one of Python's own values into one, or into a `_Memory`.
  Borrowed(nb::handle value, nb::handle adapt);

  const Checkpoint& checkpoint() const { return checkpoint_; }

 private:
  Tree convert(nb::handle value, int depth);
  Tree convert_other(nb::handle value, int depth);
  Tree::Dict convert_dict(nb::handle value, int depth);
  std::vector<Tree> convert_items(nb::handle value, int depth);
  Tree::Array convert_memory(nb::handle memory);

  nb::handle adapt_;
  std::vector<nb::ndarray<nb::ro>> arrays_;
  std::map<std::tuple<const void*, std::uint64_t, int>, SourcePtr> storages_;
  Checkpoint checkpoint_;
};

/// `make_tensor(array)` and `make_object(class_name, members)` make what Python has no value for.
struct Makers {
  nb::handle make_tensor;
  nb::handle make_object;
};

nb::object to_python(const Tree& tree, const Makers& makers);

/// Python's text may hold lone surrogates, and a message bytes that are not UTF-8.
nb::str to_str(std::string_view text, const char* errors = "surrogatepass");

}  // namespace ckpt::python
