#include "trees.h"

#include <nanobind/stl/string.h>

#include "ckpt/async.h"

namespace ckpt::python {
namespace {

constexpr int kDeepest = 500;

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::string bytes_of(nb::handle value) {
  const auto bytes = nb::borrow<nb::bytes>(value);
  return {bytes.c_str(), bytes.size()};
}

std::string utf8_of(nb::handle text) {
  return bytes_of(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogatepass")));
}

Tree integer_from(nb::handle value) {
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow == 0) return {number};
  return {Tree::BigInteger{utf8_of(checked(PyNumber_ToBase(value.ptr(), 10)))}};
}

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

class PythonValues {
 public:
  /// Keys and the members of sets must be `hashable`.
  explicit PythonValues(const Makers& makers, bool hashable = false)
      : makers_(makers), hashable_(hashable) {}

  nb::object convert(const Tree& tree) const { return std::visit(*this, tree.value); }

  nb::object operator()(Tree::None /*none*/) const { return nb::none(); }
  nb::object operator()(bool flag) const { return nb::bool_(flag); }
  nb::object operator()(std::int64_t number) const { return nb::int_(number); }
  nb::object operator()(double number) const { return nb::float_(number); }
  nb::object operator()(const std::string& text) const { return to_str(text); }
  nb::object operator()(const Tree::BigInteger& number) const {
    return checked(PyLong_FromString(number.decimal.c_str(), nullptr, 10));
  }
  nb::object operator()(const Tree::Bytes& bytes) const {
    return nb::bytes(bytes.data.data(), bytes.data.size());
  }
  nb::object operator()(const Tree::Array& array) const {
    return makers_.make_tensor(nb::cast(array, nb::rv_policy::copy));
  }
  nb::object operator()(const Tree::List& list) const { return list_of(list.items); }
  nb::object operator()(const Tree::Tuple& tuple) const { return nb::tuple(list_of(tuple.items)); }
  nb::object operator()(const Tree::Set& set) const {
    const nb::list members = PythonValues(makers_, true).list_of(set.items);
    return checked(hashable_ ? PyFrozenSet_New(members.ptr()) : PySet_New(members.ptr()));
  }
  nb::object operator()(const Tree::Object& object) const {
    return makers_.make_object(to_str(object.class_name), (*this)(object.members));
  }

  nb::object operator()(const Tree::Dict& dict) const {
    const bool ordered = dict.ordered || !dict.metadata.empty();
    nb::object result =
        ordered ? nb::module_::import_("collections").attr("OrderedDict")() : nb::dict();
    for (std::size_t i = 0; i < dict.keys.size(); ++i) {
      result[PythonValues(makers_, true).convert(dict.keys[i])] = convert(dict.values[i]);
    }
    for (const Tree& metadata : dict.metadata) result.attr("_metadata") = convert(metadata);
    return result;
  }

 private:
  nb::list list_of(const std::vector<Tree>& items) const {
    nb::list list;
    for (const Tree& item : items) list.append(convert(item));
    return list;
  }

  const Makers& makers_;
  bool hashable_;
};

}  // namespace

nb::str to_str(std::string_view text, const char* errors) {
  return nb::borrow<nb::str>(
      checked(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), errors)));
}

nb::object to_python(const Tree& tree, const Makers& makers) {
  return PythonValues(makers).convert(tree);
}

Borrowed::Borrowed(nb::handle value, nb::handle adapt) : adapt_(adapt) {
  checkpoint_ = from_tree(convert(value, 0));
}

Tree Borrowed::convert(nb::handle value, int depth) {
  if (depth > kDeepest)
    throw Error(ErrorKind::limit,
                "the value contains itself, or is nested more than 500 levels deep");
  PyObject* object = value.ptr();
  if (value.is_none()) return {};
  if (PyBool_Check(object)) return {object == Py_True};
  if (PyLong_Check(object)) return integer_from(value);
  if (PyFloat_Check(object)) return {PyFloat_AsDouble(object)};
  if (PyUnicode_Check(object)) return {utf8_of(value)};
  if (PyBytes_Check(object)) return {Tree::Bytes{bytes_of(value)}};
  if (PyDict_Check(object)) return {convert_dict(value, depth)};
  if (PyList_Check(object)) return {Tree::List{convert_items(value, depth)}};
  if (PyTuple_Check(object)) return {Tree::Tuple{convert_items(value, depth)}};
  if (PyAnySet_Check(object)) return {Tree::Set{convert_items(value, depth)}};
  return convert_other(value, depth);
}

Tree Borrowed::convert_other(nb::handle value, int depth) {
  const nb::object adapted = adapt_(value);
  return nb::hasattr(adapted, "exporter") ? Tree{convert_memory(adapted)}
                                          : convert(adapted, depth + 1);
}

std::vector<Tree> Borrowed::convert_items(nb::handle value, int depth) {
  std::vector<Tree> items;
  for (const nb::handle item : value) items.push_back(convert(item, depth + 1));
  return items;
}

Tree::Dict Borrowed::convert_dict(nb::handle value, int depth) {
  Tree::Dict dict;
  dict.ordered = PyODict_Check(value.ptr());
  for (const nb::handle entry : value.attr("items")()) {
    dict.keys.push_back(convert(entry[0], depth + 1));
    dict.values.push_back(convert(entry[1], depth + 1));
  }
  if (dict.ordered && nb::hasattr(value, "_metadata"))
    dict.metadata.push_back(convert(value.attr("_metadata"), depth + 1));
  return dict;
}

Tree::Array Borrowed::convert_memory(nb::handle memory) {
  const auto& array =
      arrays_.emplace_back(nb::cast<nb::ndarray<nb::ro>>(memory.attr("exporter"), false));
  const nb::object named = memory.attr("dtype");
  Tensor tensor;
  tensor.dtype = named.is_none() ? dtype_of(array.dtype()) : parse_dtype(utf8_of(named));
  std::uint64_t span = array.size() > 0 ? 1 : 0;
  for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
    tensor.shape.push_back(static_cast<std::int64_t>(array.shape(axis)));
    tensor.strides.push_back(span > 0 && array.shape(axis) > 1 ? array.stride(axis) : 1);
    if (tensor.strides.back() < 0)
      throw Error(ErrorKind::unsupported, "an array has negative strides; copy it first");
    if (span > 0)
      span += (array.shape(axis) - 1) * static_cast<std::uint64_t>(tensor.strides.back());
  }
  const int device = array.device_type();
  const bool on_host = device == nb::device::cpu::value || device == nb::device::cuda_host::value;
  if (!on_host && device != nb::device::cuda::value && device != nb::device::cuda_managed::value) {
    throw Error(ErrorKind::unsupported,
                "an array is on a device other than the CPU or CUDA; move it to the CPU first");
  }
  // One storage for one stretch of memory, which is how ties are recognised.
  const std::uint64_t size = span * array.itemsize();
  SourcePtr& storage = storages_[{array.data(), size, device}];
  // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give a stream's handle as a number
  void* stream = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(memory.attr("stream")));
  if (!storage)
    storage = on_host ? host_memory(array.data(), size) : cuda_memory(array.data(), size, stream);
  tensor.storage = storage;
  return {.tensor = std::move(tensor),
          .parameter = nb::cast<bool>(memory.attr("parameter")),
          .internal_name = utf8_of(memory.attr("internal_name")),
          .frozen = nb::cast<bool>(memory.attr("frozen"))};
}

}  // namespace ckpt::python
