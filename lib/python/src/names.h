#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <vector>

#include "ckpt/error.h"

namespace ckpt::python {

namespace nb = nanobind;

/// Takes the result of a call of Python's C API, or throws its exception.
nb::object checked(PyObject* result);

/// Python's text may hold lone surrogates, and a message bytes that are not UTF-8.
nb::str to_str(std::string_view text, const char* errors = "surrogatepass");
std::string utf8_of(nb::handle text);

/// Paths cross as bytes, since they need not be UTF-8.
std::string path_from(const nb::bytes& path);
nb::bytes path_to(const std::string& path);

/// The way from the top of a value to the part that is being converted.
class KeyPath {
 public:
  /// Does `work` one level down. `key` is null in a sequence. The level stays if it throws.
  template <class Work>
  auto below(nb::handle key, std::size_t position, Work&& work) {
    steps_.push_back({nb::borrow(key), position});
    auto result = work();
    steps_.pop_back();
    return result;
  }

  /// "trainer.hooks.1"
  std::string name() const;

  /// Does `work`, and turns its failure into an error that names the part concerned.
  template <class Work>
  auto naming_failures(Work&& work) const {
    try {
      return work();
    } catch (const Error& error) {
      throw Error(error.kind(), error.code(), error.problems(), error.file(),
                  error.name().empty() ? name() : error.name());
    } catch (const nb::python_error& error) {
      nb::module_::import_("ckpt._errors").attr("raise_at")(to_str(name()), error.value());
      throw;
    }
  }

 private:
  struct Step {
    nb::object key;
    std::size_t position;
  };
  std::vector<Step> steps_;
};

}  // namespace ckpt::python
