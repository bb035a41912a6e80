// The library as `ckpt._core`. The package around it gives it Python's manners.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "borrowed.h"
#include "ckpt/ranks.h"
#include "ckpt/run.h"
#include "ckpt/suggestion.h"
#include "gil.h"
#include "interruption.h"
#include "names.h"
#include "spelling.h"
#include "streams.h"
#include "values.h"

namespace ckpt::python {
namespace {

using WithoutGil = nb::call_guard<GilRelease>;

std::string path_from(const nb::bytes& path) {
  return {path.c_str(), path.size()};
}

nb::bytes path_to(const std::string& path) {
  return nb::bytes(path.data(), path.size());
}

// `target` is a path as bytes, or a file object.
template <class Save>
auto with_target(nb::handle target, Save&& save_to) {
  if (nb::isinstance<nb::bytes>(target)) {
    const std::string path = path_from(nb::borrow<nb::bytes>(target));
    const GilRelease release;
    return save_to(path);
  }
  const Stream stream = stream_to(target);
  const GilRelease release;
  return save_to(stream);
}

nb::list messages_of(const std::vector<Warning>& warnings) {
  nb::list list;
  for (const Warning& warning : warnings)
    list.append(nb::make_tuple(warning.kind, to_str(message_of(warning), "replace")));
  return list;
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // After Ctrl-C, the error only says that a request was cancelled.
    if (PyErr_CheckSignals() != 0) return;
    const nb::object raised =
        nb::module_::import_("ckpt._errors")
            .attr("Error")(to_str(error.message(as_keyword), "replace"), to_string(error.kind()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

void bind_terms(nb::module_& module) {
  nb::enum_<Tree::Origin>(module, "Origin")
      .value("NONE", Tree::Origin::none)
      .value("NUMPY", Tree::Origin::numpy)
      .value("PADDLE", Tree::Origin::paddle)
      .value("ONEFLOW", Tree::Origin::oneflow)
      .value("TORCH", Tree::Origin::torch)
      .value("TORCHSCRIPT", Tree::Origin::torchscript)
      .value("PYTHON", Tree::Origin::python)
      .value("PYTHON_ITERABLE", Tree::Origin::python_iterable);
  nb::enum_<Tree::Making>(module, "Making")
      .value("UNKNOWN", Tree::Making::unknown)
      .value("NAME", Tree::Making::name)
      .value("REDUCE", Tree::Making::reduce)
      .value("NEW_OBJECT", Tree::Making::new_object)
      .value("INSTANCE", Tree::Making::instance);
}

void bind_saving(nb::module_& module) {
  nb::class_<AsyncOptions>(module, "Options")
      .def(nb::init<>())
      .def_rw("format", &AsyncOptions::format)
      .def_rw("protocol", &AsyncOptions::protocol)
      .def_rw("force", &AsyncOptions::force)
      .def_rw("verify", &AsyncOptions::verify)
      .def_rw("sync", &AsyncOptions::sync)
      .def_rw("manifest", &AsyncOptions::manifest)
      .def_rw("max_shard_size", &AsyncOptions::max_shard_size)
      .def_rw("metadata", &AsyncOptions::metadata)
      .def_rw("optimizer", &AsyncOptions::optimizer)
      .def_rw("program", &AsyncOptions::program)
      .def_rw("sync_other_task", &AsyncOptions::sync_other_task)
      .def_rw("global_dst_rank", &AsyncOptions::global_dst_rank)
      .def("set_world",
           [](AsyncOptions& options, unsigned rank, unsigned size) {
             options.world = World{rank, size};
           })
      .def("is_destination", [](const AsyncOptions& options) { return is_destination(options); });
  nb::class_<SaveReport>(module, "Report")
      .def_prop_ro("path", [](const SaveReport& report) { return path_to(report.path); })
      .def_prop_ro("warnings",
                   [](const SaveReport& report) { return messages_of(report.warnings); })
      .def_prop_ro("failure", [](const SaveReport& report) {
        return to_str(report.findings.empty()
                          ? ""
                          : report.findings[0].name + ": " + report.findings[0].message,
                      "replace");
      });
  nb::class_<SaveHandle>(module, "Handle")
      .def("done", &SaveHandle::done)
      .def("warnings", [](const SaveHandle& handle) { return messages_of(handle.warnings()); })
      .def("wait", &SaveHandle::wait, WithoutGil());
  nb::class_<Borrowed>(module, "Borrowed")
      .def(nb::init<nb::handle, nb::handle>(), nb::arg().none(), nb::arg());

  module.def("save", [](const Borrowed& value, nb::handle target, const AsyncOptions& options) {
    return with_target(target,
                       [&](const auto& to) { return save(value.checkpoint(), to, options); });
  });
  module.def(
      "async_save", [](const Borrowed& value, nb::handle target, const AsyncOptions& options) {
        return with_target(
            target, [&](const auto& to) { return async_save(value.checkpoint(), to, options); });
      });
  module.def("check_cuda_memory", [](std::uintptr_t address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give an address as a number
    cuda_memory(reinterpret_cast<const void*>(address), 1);
  });
  module.def("wait_for_saves", &wait_for_saves, WithoutGil());
  module.def("set_staging_budget", &set_staging_budget, WithoutGil());
}

void bind_loading(nb::module_& module) {
  nb::class_<Tree::Array>(module, "Array")
      .def_prop_ro("dtype", [](const Tree::Array& array) { return to_string(array.tensor.dtype); })
      .def_prop_ro("shape", [](const Tree::Array& array) { return array.tensor.shape; })
      .def_prop_ro("internal_name",
                   [](const Tree::Array& array) { return to_str(array.internal_name); })
      .def_ro("parameter", &Tree::Array::parameter)
      .def_prop_ro("requires_grad",
                   [](const Tree::Array& array) {
                     return array.parameter ? !array.frozen : array.requires_grad;
                   })
      .def_ro("bare", &Tree::Array::bare)
      .def_prop_ro("place",
                   [](const Tree::Array& array) {
                     return std::tuple(reinterpret_cast<std::uintptr_t>(array.tensor.storage.get()),
                                       array.tensor.offset, array.tensor.strides);
                   })
      .def_prop_ro("nbytes",
                   [](const Tree::Array& array) {
                     if (!array.unreadable.empty())
                       throw Error(ErrorKind::unsupported, array.unreadable);
                     return dense_bytes(array.tensor)->size();
                   })
      .def(
          "read_into",
          [](const Tree::Array& array,
             const nb::ndarray<std::uint8_t, nb::c_contig, nb::device::cpu>& out) {
            const GilRelease release;
            read_array(array, std::as_writable_bytes(std::span(out.data(), out.size())));
          },
          nb::arg().noconvert());
  nb::class_<Checkpoint>(module, "Checkpoint")
      .def_prop_ro("format", &Checkpoint::format)
      .def_prop_ro("warnings",
                   [](const Checkpoint& checkpoint) { return messages_of(checkpoint.warnings()); })
      .def("values", [](const Checkpoint& checkpoint, bool flat, nb::handle maker) {
        constexpr TreeDetail kExact = TreeDetail::exact;
        return to_python(
            flat ? Tree{to_flat_tree(checkpoint, kExact)} : to_tree(checkpoint, kExact), maker);
      });
  module.def("did_you_mean", &did_you_mean);
  module.def("open", [](const nb::bytes& path, const std::string& format, bool allow_unfinished) {
    OpenOptions options;
    options.format = format;
    options.allow_unfinished = allow_unfinished;
    const std::string own_path = path_from(path);
    const GilRelease release;
    return open(own_path, options);
  });
}

void bind_runs(nb::module_& module) {
  using Rules = std::vector<std::tuple<std::uint64_t, std::string, bool>>;
  nb::class_<Retention>(module, "Retention")
      .def(
          "__init__",
          [](Retention* self, std::optional<std::uint64_t> last, const Rules& best) {
            auto* keep = new (self) Retention{last};
            for (const auto& [count, metric, highest] : best)
              keep->best.push_back({count, metric, highest});
          },
          nb::arg().none(), nb::arg());
  nb::class_<RunCommit>(module, "Commit")
      .def(nb::init<std::string, std::map<std::string, double>, Retention>());
  nb::class_<RunEntry>(module, "Entry")
      .def_prop_ro("id", [](const RunEntry& entry) { return to_str(entry.id, "replace"); })
      .def_prop_ro("path", [](const RunEntry& entry) { return path_to(entry.path); })
      .def_ro("metrics", &RunEntry::metrics);
  nb::class_<Run>(module, "Run")
      .def("__init__",
           [](Run* self, const nb::bytes& folder) { new (self) Run(path_from(folder)); })
      .def(
          "save",
          [](const Run& run, const Borrowed& value, const RunCommit& commit,
             const AsyncOptions& options) { return run.save(value.checkpoint(), commit, options); },
          WithoutGil())
      .def(
          "async_save",
          [](const Run& run, const Borrowed& value, const RunCommit& commit,
             const AsyncOptions& options) {
            return run.async_save(value.checkpoint(), commit, options);
          },
          WithoutGil())
      .def("list", &Run::list, WithoutGil())
      .def("final", &Run::final_snapshot, WithoutGil())
      .def("latest",
           [](const Run& run, bool verify) {
             std::vector<Warning> passed_over;
             const auto entry = [&] {
               const GilRelease release;
               return run.latest(verify, &passed_over);
             }();
             return nb::make_tuple(entry, messages_of(passed_over));
           })
      .def("prune", [](const Run& run, const Retention& keep, bool dry_run) {
        const PruneReport report = [&] {
          const GilRelease release;
          return run.prune(keep, dry_run);
        }();
        return nb::make_tuple(report.removed, messages_of(report.warnings));
      });
}

}  // namespace
}  // namespace ckpt::python

NB_MODULE(_core, module) {
  nanobind::register_exception_translator(ckpt::python::translate_error);
  module.attr("version") = ckpt::version();
  module.def("call_interruptibly", &ckpt::python::call_interruptibly);
  ckpt::python::bind_terms(module);
  ckpt::python::bind_saving(module);
  ckpt::python::bind_loading(module);
  ckpt::python::bind_runs(module);
}
