#include "ckpt/diff.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "check/diff/changes.h"
#include "commands/ranks.h"
#include "commands/report_json.h"
#include "formats/model_folder/reading.h"

namespace ckpt::commands {
namespace {

std::optional<Option> option_in(const Warning& warning) {
  if (warning.wording.empty() || warning.wording[0].about.empty()) return std::nullopt;
  return warning.wording[0].about[0].option;
}

/// Opens and transforms the two sides.
class DiffInputs {
 public:
  DiffInputs(const DiffRequest& request, Caller& caller)
      : request_(request),
        caller_(caller),
        selecting_{.runtime = caller.context().runtime,
                   .on_warning = [this](const Warning& warning) { take_warning(warning); }},
        selection_caller_(selecting_, unused_),
        ranks_(request.reading, {request.before, request.after}, {}, selection_caller_) {}
  DiffInputs(const DiffInputs&) = delete;
  DiffInputs& operator=(const DiffInputs&) = delete;

  std::pair<Checkpoint, Checkpoint> read() {
    const Reading& reading = request_.reading;
    Checkpoint before = select(ranks_, request_.before, reading.open, reading.transforms);
    const std::vector<Warning> not_before = std::exchange(unmatched_, {});
    const Transforms later = transforms_of_after();
    Checkpoint after = select(ranks_.of_output(), request_.after, options_of_after(), later);
    judge_unmatched(not_before, unmatched_);
    transform_and_warn(before, reading.transforms, reading.like, {Stage::dequantizing}, caller_);
    transform_and_warn(after, later, request_.both ? reading.like : "", {Stage::dequantizing},
                       caller_);
    return {std::move(before), std::move(after)};
  }

  const OtherFiles& other_files() const { return other_files_; }

 private:
  void take_warning(const Warning& warning) {
    const std::optional<Option> option = option_in(warning);
    if (warning.kind == "unmatched" && option != Option::split && option != Option::partial)
      return unmatched_.push_back(warning);
    caller_.warn(std::array{warning});
  }

  Checkpoint select(const Ranks& ranks, const std::string& path, const OpenOptions& options,
                    Transforms transforms) {
    transforms.allow_unmatched = true;
    const Ranks::Load load = [&](const auto& own_path) {
      return other_files_.open(own_path(path), options);
    };
    return ranks.read(path, load, transforms, {}, nullptr, Stage::selection).value();
  }

  Transforms transforms_of_after() const {
    const Transforms& given = request_.reading.transforms;
    Transforms own = request_.both ? given : Transforms{};
    own.root = given.root;
    own.state_dict = given.state_dict;
    own.include = given.include;
    own.exclude = given.exclude;
    own.tensors_only = given.tensors_only;
    own.allow_unmatched = true;
    return own;
  }

  // As `verify` opens its second checkpoint.
  OpenOptions options_of_after() const {
    OpenOptions options = request_.reading.open;
    options.format = request_.after_format;
    if (!has_variant(request_.after, options.variant)) options.variant.clear();
    if (!request_.both) options.companions.clear();
    return options;
  }

  // A pattern for both sides need only match in one: the rest is a difference.
  void judge_unmatched(const std::vector<Warning>& before, const std::vector<Warning>& after) {
    const auto has_twin = [](const std::vector<Warning>& others, const Warning& warning) {
      return std::ranges::any_of(others, [&](const Warning& other) {
        return other.name == warning.name && option_in(other) == option_in(warning);
      });
    };
    for (const Warning& each : before) {
      const bool for_both = request_.both || option_in(each) != Option::view_dtype;
      if (for_both && !has_twin(after, each)) {
        warn_if_root(each, request_.before);
      } else if (request_.reading.transforms.allow_unmatched) {
        caller_.warn(std::array{each});
      } else {
        fail_usage("{}", Message(each.message, each.wording),
                   with({Option::allow_unmatched}, "lets that pass"));
      }
    }
    for (const Warning& each : after) {
      if (!has_twin(before, each)) warn_if_root(each, request_.after);
    }
  }

  void warn_if_root(const Warning& unmatched, const std::string& path) {
    if (option_in(unmatched) != Option::root) return;
    caller_.warn(std::array{make_warning(
        unmatched.kind, unmatched.name,
        say("{} has no {}, so all of it is compared", quote(path), quote(unmatched.name)))});
  }

  const DiffRequest& request_;
  Caller& caller_;
  // The warnings of the selection come here first.
  Context selecting_;
  Report unused_;
  Caller selection_caller_;
  std::vector<Warning> unmatched_;
  Ranks ranks_;
  OtherFiles other_files_;
};

void add_type_members(JsonWriter& json, const TensorChange& row) {
  const auto add_dtype = [&](std::string_view key, const std::string& dtype) {
    dtype.empty() ? json.member(key, nullptr) : json.member(key, dtype);
  };
  const TensorType& type = row.after ? *row.after : row.before.value();
  add_dtype("dtype", type.dtype);
  json.member("shape", type.shape);
  if (type.layout != "dense") json.member("layout", type.layout);
  if (!row.before) return;
  if (row.before->dtype != type.dtype) add_dtype("dtype_before", row.before->dtype);
  if (row.before->shape != type.shape) json.member("shape_before", row.before->shape);
  if (row.before->layout != type.layout) json.member("layout_before", row.before->layout);
}

void add_tensor_change(JsonWriter& json, const TensorChange& row) {
  json.member("name", row.name).member("status", to_string(row.status));
  if (row.status == DiffStatus::renamed) json.member("from", row.from);
  add_type_members(json, row);
  if (row.status == DiffStatus::changed) {
    const auto add_figure = [&](std::string_view key, double ChangeFigures::*figure) {
      row.figures ? json.member(key, *row.figures.*figure) : json.member(key, nullptr);
    };
    add_figure("relative", &ChangeFigures::relative);
    add_figure("cosine", &ChangeFigures::cosine);
    add_figure("max_abs", &ChangeFigures::max_abs);
    json.member("mismatched", row.mismatched);
    if (row.figures && row.figures->non_finite_before + row.figures->non_finite_after > 0) {
      json.member("non_finite", row.figures->non_finite_after);
      json.member("non_finite_before", row.figures->non_finite_before);
    }
  }
  if (row.transposed) json.member("transposed", true);
  if (row.details_changed) json.member("details_changed", true);
}

void add_value_change(JsonWriter& json, const ValueChange& value) {
  json.begin_object().member("name", value.name).member("status", to_string(value.status));
  json.key("before").raw(value.before.empty() ? "null" : std::string_view(value.before));
  json.key("after").raw(value.after.empty() ? "null" : std::string_view(value.after));
  if (!value.note.empty()) json.member("note", value.note);
  json.end();
}

void add_diff_summary(JsonWriter& json, const DiffSummary& sums) {
  json.member("same", sums.same).member("changed", sums.changed);
  json.member("added", sums.added).member("removed", sums.removed);
  json.member("renamed", sums.renamed).member("reshaped", sums.reshaped);
  json.member("relative", sums.relative);
}

}  // namespace

std::string_view to_string(DiffStatus status) {
  constexpr std::array<std::string_view, 6> kNames = {"same",    "changed", "added",
                                                      "removed", "renamed", "reshaped"};
  return kNames.at(static_cast<std::size_t>(status));
}

DiffReport diff(const DiffRequest& request, const Context& context) {
  const RemoteScope scope(context.runtime);
  if (context.job != nullptr) fail_usage("ranks cannot share a diff");
  if (request.before == "-" && request.after == "-")
    fail_usage("only one of the two checkpoints can come from standard input");
  if (request.depth == 0U) fail_usage("{} must be at least 1", Option::depth);
  DiffReport report;
  Caller caller(context, report);
  DiffInputs inputs(request, caller);
  const auto [before, after] = inputs.read();
  ckpt::VerifyReport others;
  diffs::find_changes(contents_of(before), contents_of(after), request.depth, context.runtime,
                      report, others.warnings);
  inputs.other_files().leave_out(others);
  caller.warn(others.warnings);
  report.unchecked = std::move(others.unchecked);
  report.ok = report.summary.same == report.summary.total() && report.values.empty();
  report.transfer = scope.transfer();
  return report;
}

void write_json(const DiffReport& report, const Spelling& spelling, const TextSink& sink) {
  write_report(report, spelling, sink, [&](JsonWriter& json) {
    add_diff_summary(json.key("summary").begin_object(), report.summary);
    json.end();
    if (report.modules) {
      add_rows(json, "modules", *report.modules, [&](const ModuleChange& each) {
        add_diff_summary(json.member("name", each.name), each.summary);
      });
    }
    add_rows(json, "tensors", report.tensors,
             [&](const TensorChange& row) { add_tensor_change(json, row); });
    json.key("values").begin_array(JsonLayout::line_each);
    for (const ValueChange& value : report.values) add_value_change(json, value);
    json.end();
    add_unchecked(json, report.unchecked);
  });
}

}  // namespace ckpt::commands
