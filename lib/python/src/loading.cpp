#include "loading.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>

#include <cstdlib>
#include <new>

#include "ckpt/load.h"
#include "names.h"
#include "spelling.h"
#include "values.h"

namespace ckpt::python {
namespace {

using ByteArray = nb::ndarray<nb::numpy, std::uint8_t, nb::ndim<1>>;

ByteArray byte_array(std::shared_ptr<std::byte> memory, std::size_t size) {
  using Owner = std::shared_ptr<std::byte>;
  std::byte* const data = memory.get();
  const nb::capsule owner(new Owner(std::move(memory)),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  return ByteArray(data, {size}, owner);
}

// Most of the time of a load goes into the first touch of each page. NumPy asks for large pages
// too, but its arrays start anywhere, which leaves 2 MiB of each in small ones.
ByteArray allocate_in_large_pages(std::size_t size) {
  constexpr std::size_t kPage = std::size_t{2} << 20;
  void* data = nullptr;
  if (::posix_memalign(&data, kPage, size) != 0) throw std::bad_alloc();
  ::madvise(data, size / kPage * kPage, MADV_HUGEPAGE);
  return byte_array({static_cast<std::byte*>(data), [](std::byte* own) { std::free(own); }}, size);
}

const Tensor& elements_of(const Tree::Array& array) {
  if (array.unreadable.empty()) return array.tensor;
  const Keywords remedies = {{"dequantize", {"dequantize", Takes::text}}};
  throw Error(ErrorKind::unsupported, spell(array.unreadable_wording, [&](const Setting& setting) {
                return as_keyword_among(remedies, setting);
              }));
}

Tree::Array with_tensor(Tree::Array array, Tensor tensor) {
  array.tensor = std::move(tensor);
  return array;
}

void bind_arrays(nb::module_& module) {
  using Array = Tree::Array;
  nb::class_<Data>(module, "Data").def_prop_ro("size", [](const Data& data) {
    return data.bytes->size();
  });
  nb::class_<Array>(module, "Array")
      .def_prop_ro("dtype", [](const Array& array) { return to_string(array.tensor.dtype); })
      .def_prop_ro("shape", [](const Array& array) { return array.tensor.shape; })
      .def_prop_ro("internal_name", [](const Array& array) { return to_str(array.internal_name); })
      .def_ro("parameter", &Array::parameter)
      .def_prop_ro(
          "requires_grad",
          [](const Array& array) { return array.parameter ? !array.frozen : array.requires_grad; })
      .def_ro("bare", &Array::bare)
      .def_prop_ro("place",
                   [](const Array& array) {
                     return std::tuple(reinterpret_cast<std::uintptr_t>(array.tensor.storage.get()),
                                       array.tensor.offset, array.tensor.strides);
                   })
      .def("data", [](const Array& array) { return Data{dense_bytes(elements_of(array))}; })
      .def("view",
           [](const Array& array, std::int64_t offset, const Shape& shape, const Shape& strides) {
             const Tensor& whole = elements_of(array);
             return with_tensor(array, {whole.dtype, shape, strides, offset, whole.storage});
           })
      .def("cast", [](const Array& array, std::string_view dtype, const nb::str& name,
                      bool allow_overflow) {
        return with_tensor(array, cast_within_family(elements_of(array), parse_dtype(dtype),
                                                     utf8_of(name), allow_overflow));
      });
}

}  // namespace

void bind_loading(nb::module_& module) {
  bind_arrays(module);
  nb::class_<Checkpoint>(module, "Checkpoint")
      .def_prop_ro("format", &Checkpoint::format)
      .def("values", [](const Checkpoint& checkpoint, bool flat, nb::handle maker) {
        constexpr TreeDetail kExact = TreeDetail::exact;
        return to_python(
            flat ? Tree{to_flat_tree(checkpoint, kExact)} : to_tree(checkpoint, kExact), maker);
      });
  nb::class_<FileMapper>(module, "Mapper")
      .def(nb::init<>())
      .def("map",
           [](FileMapper& mapper, const Data& data,
              std::size_t alignment) -> std::optional<ByteArray> {
             std::shared_ptr<std::byte> memory = mapper.map(*data.bytes, alignment);
             if (!memory) return std::nullopt;
             return byte_array(std::move(memory), data.bytes->size());
           });
  module.def("allocate", &allocate_in_large_pages);
}

}  // namespace ckpt::python
