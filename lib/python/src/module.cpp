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
#include "command.h"
#include "gil.h"
#include "interruption.h"
#include "loading.h"
#include "names.h"
#include "sharding.h"
#include "spelling.h"
#include "streams.h"

namespace ckpt::python {
namespace {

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
      .def_rw("clone", &AsyncOptions::clone)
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
      .def("is_reported", &SaveHandle::is_reported)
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
  module.def("suffixes", [] {
    std::vector<std::string> all;
    for (const FormatInfo& format : formats())
      all.insert(all.end(), format.suffixes.begin(), format.suffixes.end());
    return all;
  });
  module.def("wait_for_saves", &wait_for_saves, WithoutGil());
  module.def("set_staging_budget", &set_staging_budget, WithoutGil());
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
  module.def("did_you_mean", &ckpt::did_you_mean);
  ckpt::python::bind_terms(module);
  ckpt::python::bind_saving(module);
  ckpt::python::bind_loading(module);
  ckpt::python::bind_commands(module);
  ckpt::python::bind_runs(module);
  ckpt::python::bind_sharding(module);
}
