#include "names.h"

namespace ckpt::python {
namespace {

std::string label_of(nb::handle key, std::size_t position) {
  if (!key.is_valid()) return std::to_string(position);
  if (PyUnicode_Check(key.ptr())) return utf8_of(key);
  if (PyLong_Check(key.ptr()) && !PyBool_Check(key.ptr())) {
    int overflow = 0;
    const std::int64_t number = PyLong_AsLongLongAndOverflow(key.ptr(), &overflow);
    if (overflow == 0) return std::to_string(number);
  }
  return "#" + std::to_string(position);
}

}  // namespace

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::str to_str(std::string_view text, const char* errors) {
  return nb::borrow<nb::str>(
      checked(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), errors)));
}

std::string utf8_of(nb::handle text) {
  const auto bytes = nb::borrow<nb::bytes>(
      checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogatepass")));
  return {bytes.c_str(), bytes.size()};
}

std::string path_from(const nb::bytes& path) {
  return {path.c_str(), path.size()};
}

nb::bytes path_to(const std::string& path) {
  return nb::bytes(path.data(), path.size());
}

std::string KeyPath::name() const {
  std::string name;
  for (const Step& step : steps_) {
    if (&step != steps_.data()) name += '.';
    name += label_of(step.key, step.position);
  }
  return name;
}

}  // namespace ckpt::python
