#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/commands.h"

// The commands that say what changed, and by how much. They work as those of "ckpt/commands.h" do,
// but always in one process.
namespace ckpt::commands {

struct DiffRequest {
  std::string before;
  std::string after;
  Reading reading = {};           ///< Its selection applies to both, and the rest to `before`.
  std::string after_format = {};  ///< `reading.open.format` is only that of `before`.
  bool both = false;              ///< Apply every transform to `after` too.
  /// Fill `DiffReport::modules`, by this many parts of each name.
  std::optional<std::uint64_t> depth = {};
};

enum class DiffStatus : std::uint8_t { same, changed, added, removed, renamed, reshaped };

std::string_view to_string(DiffStatus status);

/// As in `TensorInfo`.
struct TensorType {
  std::string dtype;
  std::optional<Shape> shape;
  std::string layout;

  bool operator==(const TensorType&) const = default;
};

/// A NaN or an infinity that both sides have is left out. One that came or went makes `relative`,
/// `distance` and `max_abs` NaN or infinite.
struct ChangeFigures {
  double norm = 0;      ///< The Euclidean norm of the finite values before.
  double distance = 0;  ///< That of the difference.
  double relative = 0;  ///< `distance / norm`, and 0 if there is no distance.
  double cosine = 0;    ///< NaN if either side is all zeros.
  double max_abs = 0;
  std::uint64_t non_finite_before = 0;
  std::uint64_t non_finite_after = 0;
};

struct TensorChange {
  std::string name;
  DiffStatus status = DiffStatus::same;
  bool transposed = false;       ///< It is the transpose of what it was, bit for bit.
  bool details_changed = false;  ///< What describes it differs, such as its scales or indices.
  std::string from = {};         ///< Its earlier name, if it was renamed.
  std::optional<TensorType> before = {};
  std::optional<TensorType> after = {};
  /// The elements whose bits differ; whose values do, if the dtype changed. Unset if the two sides
  /// cannot be compared element by element.
  std::optional<std::uint64_t> mismatched = {};
  std::optional<ChangeFigures> figures = {};  ///< Unset too if the elements are no plain numbers.
};

/// A plain value that differs, or something else that `verify` compares, such as a class.
struct ValueChange {
  std::string name;
  DiffStatus status = DiffStatus::changed;
  std::string before = {};  ///< As JSON. Empty if that side lacks it.
  std::string after = {};
  std::string note = {};  ///< Says what differs, if the two above do not show it.
};

/// Sums over some tensors.
struct DiffSummary {
  std::uint64_t same = 0;
  std::uint64_t changed = 0;
  std::uint64_t added = 0;
  std::uint64_t removed = 0;
  std::uint64_t renamed = 0;
  std::uint64_t reshaped = 0;
  /// Of the floating tensors that have figures, taken as one vector. Unset if there are none.
  std::optional<double> relative = {};

  std::uint64_t total() const { return same + changed + added + removed + renamed + reshaped; }
};

struct ModuleChange {
  std::string name;
  DiffSummary summary = {};
};

/// `ok` is true if nothing differs, which is when `verify` finds the two equal.
struct DiffReport : Report {
  std::vector<TensorChange> tensors;  ///< In the order of `before`, and then those that were added.
  std::deque<ValueChange> values;     ///< Only those that differ.
  DiffSummary summary;
  std::optional<std::vector<ModuleChange>> modules;  ///< Set with `depth`.
  std::vector<UncheckedFile> unchecked;              ///< The other files of a folder.
};

/// Damage is an exception, and never a difference.
DiffReport diff(const DiffRequest& request, const Context& context = {});

struct RunScanRequest {
  std::string folder;
  Reading reading = {};  ///< For each checkpoint.
};

struct ScannedCheckpoint {
  std::string id;
  std::string path;
  std::map<std::string, double> metrics = {};
  std::string problem = {};  ///< Why it could not be read. If so, it has none of the rest.
  double norm = 0;           ///< Of the finite values of all floating tensors.
  /// To the last one that could be read, over the floating tensors that both have in one shape.
  std::optional<double> relative = {};
  std::string most_changed = {};  ///< The tensor with the largest relative change; may be empty.
  std::uint64_t non_finite = 0;   ///< The elements that are NaN or infinite.
  std::string first_non_finite = {};  ///< The first tensor with one.
};

/// `ok` is false if the run has no checkpoint, or one that could not be read.
struct RunScanReport : Report {
  std::vector<ScannedCheckpoint> checkpoints;   ///< In the order of `Run::list`.
  std::optional<std::size_t> first_non_finite;  ///< A position in `checkpoints`.
};

RunScanReport run_scan(const RunScanRequest& request, const Context& context = {});

void set_option(DiffRequest& request, const Setting& setting);
void set_option(RunScanRequest& request, const Setting& setting);

void write_json(const DiffReport& report, const Spelling& spelling, const TextSink& sink);
void write_json(const RunScanReport& report, const Spelling& spelling, const TextSink& sink);

}  // namespace ckpt::commands
