#include "memory.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "ckpt/async.h"
#include "names.h"

namespace ckpt::python {
namespace {

// For an array of a library that we know nothing else about.
DType dtype_of(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  const std::map<Code, std::string> families = {{Code::Int, "int"},
                                                {Code::UInt, "uint"},
                                                {Code::Float, "float"},
                                                {Code::Bfloat, "bfloat"},
                                                {Code::Complex, "complex"}};
  if (static_cast<Code>(type.code) == Code::Bool) return DType::boolean;
  const auto family = families.find(static_cast<Code>(type.code));
  if (family == families.end() || type.lanes != 1)
    throw Error(ErrorKind::unsupported, "an array's DLPack dtype is not supported");
  return parse_dtype(family->second + std::to_string(type.bits));
}

void find_arrays(Tree& tree, std::vector<Tree::Array*>& arrays) {
  const auto search = [&](auto&... lists) {
    for (std::vector<Tree>* list : {&lists...}) {
      for (Tree& each : *list) find_arrays(each, arrays);
    }
  };
  if (auto* array = std::get_if<Tree::Array>(&tree.value)) {
    arrays.push_back(array);
    search(array->attributes);
  }
  if (auto* list = std::get_if<Tree::List>(&tree.value)) search(list->items);
  if (auto* tuple = std::get_if<Tree::Tuple>(&tree.value)) search(tuple->items);
  if (auto* set = std::get_if<Tree::Set>(&tree.value)) search(set->items);
  if (auto* dict = std::get_if<Tree::Dict>(&tree.value))
    search(dict->keys, dict->values, dict->metadata);
  if (auto* object = std::get_if<Tree::Object>(&tree.value)) search(object->parts);
}

// What the arrays take if each is written by itself, and tied ones once.
std::uint64_t size_apart(const std::vector<Tree::Array*>& arrays) {
  std::set<std::tuple<std::int64_t, Shape, Shape>> distinct;
  std::uint64_t size = 0;
  for (const Tree::Array* array : arrays) {
    const Tensor& view = array->tensor;
    if (distinct.emplace(view.offset, view.shape, view.strides).second)
      size += dense_bytes(view)->size();
  }
  return distinct.size() > 1 ? size : 0;
}

}  // namespace

SourcePtr TensorMemory::Stretch::storage_of(std::uint64_t size) const {
  return on_host ? host_memory(owner.data(), size) : cuda_memory(owner.data(), size, stream);
}

Tensor TensorMemory::borrow(nb::handle memory) {
  Stretch stretch;
  if (!nb::try_cast(memory.attr("exporter"), stretch.owner, false))
    throw Error(ErrorKind::unsupported, "this array does not give access to its memory");
  const nb::ndarray<nb::ro>& array = stretch.owner;
  const nb::object named = memory.attr("dtype");
  Tensor tensor;
  tensor.dtype = named.is_none() ? dtype_of(array.dtype()) : parse_dtype(utf8_of(named));
  std::uint64_t span = array.size() > 0 ? 1 : 0;
  for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
    tensor.shape.push_back(static_cast<std::int64_t>(array.shape(axis)));
    tensor.strides.push_back(span > 0 && array.shape(axis) > 1 ? array.stride(axis) : 1);
    if (tensor.strides.back() < 0)
      throw Error(ErrorKind::unsupported, "this array has negative strides; copy it first");
    if (span > 0)
      span += (array.shape(axis) - 1) * static_cast<std::uint64_t>(tensor.strides.back());
  }
  if (span > 0 && array.data() == nullptr)
    throw Error(ErrorKind::unsupported, "this array has a shape, but no memory");
  const int device = array.device_type();
  stretch.on_host = device == nb::device::cpu::value || device == nb::device::cuda_host::value;
  if (!stretch.on_host && device != nb::device::cuda::value &&
      device != nb::device::cuda_managed::value) {
    throw Error(ErrorKind::unsupported,
                "this array is on a device other than the CPU or CUDA; move it to the CPU first");
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give a stream's handle as a number
  stretch.stream = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(memory.attr("stream")));
  tensor.storage = stretch.storage = stretch.storage_of(span * array.itemsize());
  stretches_.emplace(tensor.storage.get(), std::move(stretch));
  return tensor;
}

void TensorMemory::join_overlapping(Tree& tree) const {
  std::vector<Tree::Array*> arrays;
  find_arrays(tree, arrays);
  // Only the elements of one type on one grid can be views of one storage.
  using Grid = std::tuple<bool, DType, std::uintptr_t>;
  std::multimap<std::pair<Grid, std::uintptr_t>, Tree::Array*> by_address;
  for (Tree::Array* array : arrays) {
    const Stretch& stretch = stretches_.at(array->tensor.storage.get());
    if (stretch.storage->size() == 0) continue;
    const auto address = reinterpret_cast<std::uintptr_t>(stretch.owner.data());
    const Grid grid(stretch.on_host, array->tensor.dtype, address % stretch.owner.itemsize());
    by_address.emplace(std::pair(grid, address), array);
  }
  for (auto next = by_address.begin(); next != by_address.end();) {
    const auto [grid, begin] = next->first;
    const Stretch& first = stretches_.at(next->second->tensor.storage.get());
    std::vector<Tree::Array*> group;
    std::uintptr_t end = begin + 1;
    for (; next != by_address.end() && next->first < std::pair(grid, end); ++next) {
      const std::uintptr_t address = next->first.second;
      Tensor& view = group.emplace_back(next->second)->tensor;
      view.offset = static_cast<std::int64_t>((address - begin) / first.owner.itemsize());
      end = std::max<std::uintptr_t>(end, address + view.storage->size());
    }
    if (group.size() == 1) continue;
    const SourcePtr storage = first.storage_of(end - begin);
    for (Tree::Array* array : group) array->tensor.storage = storage;
    // Views that merely interleave, as blocks of columns do, are smaller and handier apart.
    const bool shares = size_apart(group) > storage->size();
    for (Tree::Array* array : group) array->keep_strides = shares;
  }
}

}  // namespace ckpt::python
