#include "command.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <mutex>

#include "borrowed.h"
#include "ckpt/commands.h"
#include "ckpt/diff.h"
#include "ckpt/load.h"
#include "ckpt/text.h"
#include "gil.h"
#include "interruption.h"
#include "loading.h"
#include "names.h"
#include "spelling.h"

namespace ckpt::python {
namespace {

// The last one that the package has a keyword for.
constexpr Option kLastOption = Option::no_clone;

Option option_named(const std::string& name) {
  for (unsigned number = 0; number <= static_cast<unsigned>(kLastOption); ++number) {
    if (to_string(static_cast<Option>(number)) == name) return static_cast<Option>(number);
  }
  throw Error(ErrorKind::usage, "there is no option " + name);
}

// As `commands::verify` reads the second of two checkpoints.
commands::Reading reading_of_actual(const commands::VerifyRequest& request) {
  commands::Reading reading = request.reading;
  reading.open.format = request.actual_format;
  if (!request.both) {
    reading.transforms = {};
    reading.like.clear();
  }
  reading.transforms.tensors_only = request.reading.transforms.tensors_only;
  reading.transforms.allow_unmatched = true;
  return reading;
}

class Command {
 public:
  using Progress = std::tuple<std::string, std::uint64_t, std::uint64_t>;
  /// The data, an offset in it, the address and size of the memory to fill, and a name.
  using Read = std::tuple<Data, std::uint64_t, std::uintptr_t, std::size_t, nb::str>;
  /// The data, whether it is all of its tensor, and a name.
  using Check = std::tuple<Data, bool, nb::str>;

  Command(Keywords keywords, const std::vector<std::pair<std::string, nb::bytes>>& settings,
          unsigned threads)
      : spelling_([own = std::move(keywords)](const Setting& setting) {
          return as_keyword_among(own, setting);
        }) {
    for (const auto& [name, value] : settings)
      settings_.emplace_back(option_named(name), path_from(value));
    context_.runtime.threads = threads;
    // A worker that called Python would need the GIL, so Python asks for it instead.
    context_.runtime.progress = [this](std::string_view phase, std::uint64_t done,
                                       std::uint64_t total) {
      const std::lock_guard lock(mutex_);
      progress_ = {std::string(phase), done, total};
    };
    context_.on_warning = [this](const Warning& warning) { warnings_.push_back(warning); };
  }

  Progress progress() const {
    const std::lock_guard lock(mutex_);
    return progress_;
  }

  nb::list take_warnings() { return messages_of(std::exchange(warnings_, {}), spelling_); }

  nb::bytes inspect(const nb::bytes& path) {
    commands::InspectRequest request{path_from(path)};
    return report_of(request, [&] { return commands::inspect(request, context_); });
  }

  nb::bytes convert(const nb::bytes& source, const nb::bytes& destination) {
    commands::ConvertRequest request{path_from(source), path_from(destination)};
    return report_of(request, [&] { return commands::convert(request, context_); });
  }

  nb::bytes average(const nb::bytes& destination, const std::vector<nb::bytes>& sources) {
    commands::AverageRequest request{path_from(destination)};
    for (const nb::bytes& source : sources) request.sources.push_back(path_from(source));
    return report_of(request, [&] { return commands::average(request, context_); });
  }

  nb::bytes verify(const nb::bytes& expected, const std::optional<nb::bytes>& actual) {
    commands::VerifyRequest request{path_from(expected)};
    if (actual) request.actual = path_from(*actual);
    return report_of(request, [&] { return commands::verify(request, context_); });
  }

  nb::bytes diff(const nb::bytes& before, const nb::bytes& after) {
    commands::DiffRequest request{path_from(before), path_from(after)};
    return report_of(request, [&] { return commands::diff(request, context_); });
  }

  /// Like `verify`, where at least one side is not a path but `Borrowed`.
  nb::bytes compare(nb::handle expected, nb::handle actual) {
    const Side first = side_of(expected);
    const Side second = side_of(actual);
    commands::VerifyRequest request;
    return report_of(request, [&] {
      const Checkpoint one = read_side(first, request.reading);
      const Checkpoint other = read_side(second, reading_of_actual(request));
      commands::VerifyReport report;
      report.result = ckpt::verify(one, other, request.options, context_.runtime);
      note(report.result.warnings, 0);
      report.warnings = warnings_;
      report.ok = report.result.findings.empty();
      return report;
    });
  }

  /// Opens and transforms. `model` guides a preset, and may be null.
  Checkpoint open(const nb::bytes& path, const Borrowed* model) {
    commands::InspectRequest request{path_from(path)};
    return run([&] {
      set_options(request);
      if (only_opens()) {
        Checkpoint checkpoint = ckpt::open(request.path, request.reading.open);
        note(checkpoint.warnings(), 0);
        return checkpoint;
      }
      if (model == nullptr) return read_path(request.path, request.reading);
      Transforms& first = request.reading.transforms;
      const Transforms last = first;
      first.preset = Preset::unset;
      first.transpose = first.no_transpose = {};
      first.casts = {};
      Checkpoint checkpoint = read_path(request.path, request.reading);
      noting_warnings(checkpoint, [&] { port_to(checkpoint, model->checkpoint(), last); });
      return checkpoint;
    });
  }

  /// The caller keeps the memory alive.
  void read(const std::vector<Read>& reads, const std::vector<Check>& checks) {
    std::vector<DataRead> own;
    own.reserve(reads.size());
    for (const auto& [data, offset, address, size, name] : reads) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give an address as a number
      auto* const start = reinterpret_cast<std::byte*>(address);
      own.push_back({data.bytes, offset, {start, size}, utf8_of(name)});
    }
    std::vector<std::string> names;
    names.reserve(checks.size());
    for (const Check& check : checks) names.push_back(utf8_of(std::get<nb::str>(check)));
    run([&] {
      read_data(own, context_.runtime);
      for (std::size_t i = 0; i < checks.size(); ++i) {
        try {
          check_data(std::get<Data>(checks[i]).bytes,
                     std::get<bool>(checks[i]) ? Unread::read : Unread::skip, context_.runtime);
        } catch (const Error& error) {
          throw Error(error.kind(), error.code(), error.problems(), error.file(), names[i]);
        }
      }
    });
  }

 private:
  struct Side {
    std::string path;
    const Borrowed* value = nullptr;
  };

  static Side side_of(nb::handle given) {
    if (nb::isinstance<nb::bytes>(given)) return {path_from(nb::borrow<nb::bytes>(given))};
    return {"", nb::cast<const Borrowed*>(given)};
  }

  template <class Work>
  std::invoke_result_t<Work> run(Work&& work) {
    context_.runtime.cancelled = interrupt_flag();
    const GilRelease release;
    try {
      return work();
    } catch (const Error& error) {
      throw Error(error.kind(), error.message(spelling_));
    }
  }

  template <class Request>
  void set_options(Request& request) const {
    for (const Setting& setting : settings_) commands::set_option(request, setting);
  }

  template <class Request, class Call>
  nb::bytes report_of(Request& request, Call&& call) {
    std::string json;
    run([&] {
      set_options(request);
      commands::write_json(call(), spelling_, [&](std::string_view piece) { json += piece; });
    });
    return nb::bytes(json.data(), json.size());
  }

  // Then `{rank}` in a path is plain text, as it is for a save.
  bool only_opens() const {
    return std::ranges::all_of(settings_, [](const Setting& setting) {
      return setting.option == Option::from || setting.option == Option::allow_unfinished;
    });
  }

  void note(const std::vector<Warning>& warnings, std::size_t first) {
    const std::span<const Warning> added = std::span(warnings).subspan(first);
    warnings_.insert(warnings_.end(), added.begin(), added.end());
  }

  // They may explain why the work fails.
  template <class Work>
  void noting_warnings(const Checkpoint& checkpoint, Work&& work) {
    const std::size_t before = checkpoint.warnings().size();
    try {
      work();
    } catch (const Error&) {
      note(checkpoint.warnings(), before);
      throw;
    }
    note(checkpoint.warnings(), before);
  }

  // With `show`, `inspect` opens, merges and transforms, and lists nothing.
  Checkpoint read_path(const std::string& path, const commands::Reading& reading) const {
    return commands::inspect({.path = path, .reading = reading, .show = ""}, context_).checkpoint;
  }

  Checkpoint read_side(const Side& side, commands::Reading reading) {
    if (side.value == nullptr) return read_path(side.path, reading);
    Checkpoint checkpoint = side.value->checkpoint();
    std::optional<Checkpoint> like;
    if (!reading.like.empty()) reading.transforms.like = &like.emplace(ckpt::open(reading.like));
    noting_warnings(checkpoint, [&] { transform(checkpoint, reading.transforms); });
    return checkpoint;
  }

  Spelling spelling_;
  std::vector<Setting> settings_;
  commands::Context context_;
  std::vector<Warning> warnings_;
  mutable std::mutex mutex_;
  Progress progress_;
};

}  // namespace

void bind_commands(nb::module_& module) {
  nb::enum_<Takes>(module, "Takes")
      .value("NOTHING", Takes::nothing)
      .value("NUMBER", Takes::number)
      .value("TEXT", Takes::text);
  nb::class_<Command>(module, "Command")
      .def(nb::init<Keywords, const std::vector<std::pair<std::string, nb::bytes>>&, unsigned>())
      .def("progress", &Command::progress)
      .def("take_warnings", &Command::take_warnings)
      .def("inspect", &Command::inspect)
      .def("convert", &Command::convert)
      .def("average", &Command::average)
      .def("verify", &Command::verify, nb::arg(), nb::arg().none())
      .def("diff", &Command::diff)
      .def("compare", &Command::compare)
      .def("open", &Command::open, nb::arg(), nb::arg().none())
      .def("read", &Command::read);
  module.def("format_size", &format_size);
  module.def("printable", [](const nb::str& text) { return printable(utf8_of(text)); });
}

}  // namespace ckpt::python
