#include "sharding.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "borrowed.h"
#include "ckpt/sharded.h"
#include "gil.h"
#include "names.h"
#include "spelling.h"

namespace ckpt::python {
namespace {

ErrorKind kind_named(std::string_view name) {
  for (const ErrorKind kind :
       {ErrorKind::usage, ErrorKind::damaged, ErrorKind::unsupported, ErrorKind::limit}) {
    if (to_string(kind) == name) return kind;
  }
  return ErrorKind::io;
}

/// A `ckpt._saving.link.Link`, for any thread.
class PythonLink final : public RankLink {
 public:
  explicit PythonLink(nb::handle link)
      : world_{nb::cast<unsigned>(link.attr("rank")), nb::cast<unsigned>(link.attr("size"))},
        link_(link.inc_ref().ptr(), [](PyObject* object) {
          const nb::gil_scoped_acquire gil;
          Py_DECREF(object);
        }) {}

  World world() const override { return world_; }

  std::vector<std::string> gather(std::string own) override {
    const nb::gil_scoped_acquire gil;
    std::vector<std::string> all;
    for (const nb::handle message : call("gather", path_to(own)))
      all.push_back(path_from(nb::borrow<nb::bytes>(message)));
    return all;
  }

  std::string scatter(std::vector<std::string> messages) override {
    const nb::gil_scoped_acquire gil;
    nb::list all;
    for (const std::string& message : messages) all.append(path_to(message));
    return path_from(nb::borrow<nb::bytes>(call("scatter", all)));
  }

  /// In the main thread, Ctrl-C may raise from any Python code, and `close` would swallow that.
  void leave_closing_to_python() { closes_ = false; }

  void close(const Error* failure) noexcept override {
    if (!closes_) return;
    try {
      const nb::gil_scoped_acquire gil;
      if (failure == nullptr) {
        call("close");
      } else {
        call("close", to_string(failure->kind()), to_str(failure->message(as_keyword), "replace"));
      }
    } catch (...) {  // NOLINT(bugprone-empty-catch): the others then find this rank silent
    }
  }

 private:
  // A Python exception can be raised only once, but a failed save is reported to all who ask.
  // KeyboardInterrupt stays as it is, and comes only to a save in the main thread.
  template <class... Arguments>
  nb::object call(const char* method, const Arguments&... arguments) const {
    try {
      return nb::handle(link_.get()).attr(method)(arguments...);
    } catch (const nb::python_error& error) {
      if (error.matches(nb::module_::import_("ckpt._errors").attr("Error"))) {
        throw Error(kind_named(utf8_of(error.value().attr("kind"))),
                    utf8_of(nb::str(error.value())));
      }
      if (!error.matches(PyExc_Exception)) throw;
      throw Error(ErrorKind::io,
                  "the job's store is out of reach, as when the rank that serves it has died: " +
                      utf8_of(nb::repr(error.value())));
    }
  }

  World world_;
  std::shared_ptr<PyObject> link_;
  bool closes_ = true;
};

/// A name, the whole tensor's shape, and the fields of each `HeldBox`.
using SpreadTuple = std::tuple<nb::str, Shape, std::vector<std::tuple<Shape, Shape, Shape>>>;

void make_sharding(Sharding* self, nb::handle link, const std::vector<SpreadTuple>& spread,
                   std::optional<RunCommit> commit) {
  Sharding sharding{std::make_shared<PythonLink>(link), {}, std::move(commit)};
  for (const auto& [name, whole_shape, boxes] : spread) {
    SpreadTensor& tensor = sharding.spread[utf8_of(name)] = {whole_shape, {}};
    for (const auto& [shape, offset, own_offset] : boxes)
      tensor.boxes.push_back({shape, offset, own_offset});
  }
  new (self) Sharding(std::move(sharding));
}

}  // namespace

void bind_sharding(nb::module_& module) {
  nb::class_<Sharding>(module, "Sharding")
      .def("__init__", &make_sharding, nb::arg(), nb::arg(), nb::arg().none());
  module.def("save_sharded", [](const Borrowed& value, const Sharding& sharding,
                                const nb::bytes& path, const AsyncOptions& options) {
    const std::string target = path_from(path);
    dynamic_cast<PythonLink&>(*sharding.link).leave_closing_to_python();
    const GilRelease release;
    return save_sharded(value.checkpoint(), sharding, target, options);
  });
  module.def("async_save_sharded", [](const Borrowed& value, const Sharding& sharding,
                                      const nb::bytes& path, const AsyncOptions& options) {
    const std::string target = path_from(path);
    const GilRelease release;
    return async_save_sharded(value.checkpoint(), sharding, target, options);
  });
  module.def("throw_failed_save", &throw_failed_save, WithoutGil());
}

}  // namespace ckpt::python
