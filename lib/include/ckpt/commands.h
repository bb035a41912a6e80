#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/inspect.h"
#include "ckpt/items.h"
#include "ckpt/mpi.h"
#include "ckpt/remote.h"
#include "ckpt/run.h"
#include "ckpt/transform.h"
#include "ckpt/verify.h"

// The commands of `ckpt` as calls. Each takes a request and returns a report, and throws `Error`
// where the command would exit with 2. None prints anything. In the path of an input or an output,
// `{rank}` stands for a rank's number. Calls without a `job` may run on several threads at once.
namespace ckpt::commands {

/// How a command is run. The callbacks are optional, and are called on the caller's thread.
struct Context {
  Runtime runtime = {};
  /// Given each warning as it arises, since one may explain an error that is thrown later.
  std::function<void(const Warning&)> on_warning = {};
  /// Called at most once, before the work that cleans up if `runtime.cancelled` stops it. Until
  /// then nothing has been written, so a signal may just end the process.
  std::function<void()> on_cancellable = {};
  /// For `convert`, `save` and `verify`: work with the other ranks of this job, which make the same
  /// call. Only the leader's report counts. The caller owns the job and finishes it. Its leader
  /// must be `SaveOptions::global_dst_rank`, if that is set.
  MpiJob* job = nullptr;
};

/// How a command opens, merges and transforms its input.
struct Reading {
  OpenOptions open = {};
  Transforms transforms = {};
  std::string like = {};  ///< The path of a checkpoint to use as `transforms.like`.
  /// Merge, or cut into, the paths of this many ranks.
  std::optional<unsigned> ranks = {};
  Placement placement = {};
  /// The output, or the second checkpoint of a comparison, has this many ranks and not `ranks`.
  std::optional<unsigned> to_ranks = {};
};

/// What every report has. The warnings of a report's `result` are moved here.
struct Report {
  bool ok = true;  ///< False if a check failed, nothing was found, or the work stopped short.
  std::vector<Warning> warnings = {};
  std::optional<Error> error = {};  ///< Never set in a report that a command returns.
  /// Set if a location was remote. The leader of an MPI job has the sum over the ranks.
  std::optional<Transfer> transfer = {};
};

struct InspectRequest {
  std::string path;
  Reading reading = {};
  bool stats = false;
  std::optional<std::string> show = {};  ///< Report this one value, and not the listing.
};

/// It reads values from `checkpoint` only when it is written, since they can be large.
struct InspectReport : Report {
  Checkpoint checkpoint;
  Summary summary;                                    ///< Empty with `show`.
  std::vector<std::optional<Statistics>> statistics;  ///< Empty without `stats`.
  std::optional<std::string> show;
};

InspectReport inspect(const InspectRequest& request, const Context& context = {});

struct ConvertRequest {
  std::string source;
  std::string destination;
  Reading reading = {};
  SaveOptions options = {};
  bool list_decisions = true;  ///< There may be several for each tensor, so false saves memory.
};

struct SaveRequest {
  std::string destination;  ///< Not used with `run`.
  Items items = {};
  std::vector<std::string> assignments = {};  ///< For `assign`, after the transforms.
  Reading reading = {};
  SaveOptions options = {};
  bool list_decisions = true;  ///< As in `ConvertRequest`.
  std::string run = {};        ///< The run folder to make `commit` in; may be empty.
  RunCommit commit = {};
};

struct AverageRequest {
  std::string destination;
  std::vector<std::string> sources = {};
  std::vector<double> weights = {};        ///< One for each source. Empty: 1/N each.
  std::string run = {};                    ///< A run folder to take the sources from instead.
  std::optional<std::uint64_t> last = {};  ///< How many of its newest checkpoints.
  Reading reading = {};                    ///< Selection and `dequantize` apply to each source.
  SaveOptions options = {};
  bool list_decisions = true;  ///< As in `ConvertRequest`.
};

struct SaveReport : Report {
  ckpt::SaveReport result;  ///< If several ranks' outputs were written, the sum of them.
  std::vector<Decision> decisions;
  SaveOptions options;                    ///< Those of the request.
  std::vector<std::string> sources = {};  ///< The checkpoints that were averaged, in order.
};

SaveReport convert(const ConvertRequest& request, const Context& context = {});
SaveReport save(const SaveRequest& request, const Context& context = {});
SaveReport average(const AverageRequest& request, const Context& context = {});

struct VerifyRequest {
  std::string expected;  ///< A checkpoint, or a folder that holds some.
  std::optional<std::string> actual = {};
  Reading reading = {};
  std::string actual_format = {};  ///< `reading.open.format` is only that of `expected`.
  bool both = false;               ///< Apply the transforms to `actual` too.
  VerifyOptions options = {};
  std::optional<RoundTripOptions> round_trip = {};
  bool list_tensors = false;  ///< Fill `VerifyReport::tensors`.
  /// In place of `expected`: verify every checkpoint in or under these paths on its own.
  std::vector<std::string> each = {};
};

/// One of the checkpoints that `VerifyRequest::each` found. It passed if it has no findings.
struct CheckpointVerdict {
  std::string path;
  std::string format;  ///< Empty if it could not be opened.
  std::vector<Finding> findings;
};

struct VerifyReport : Report {
  ckpt::VerifyReport result;  ///< Its findings include those of the round trips.
  /// False if `expected` only holds checkpoints, or if no input was whole enough to open.
  bool opened = false;
  std::string format;  ///< That of `expected`, if it was opened and there is no `actual`.
  std::vector<std::string> tensors;                   ///< The names in `expected`.
  std::optional<std::vector<RoundTrip>> round_trips;  ///< Set if they were asked for.
  /// Set with `each`. `result` then has the sums, and the findings of them all.
  std::optional<std::vector<CheckpointVerdict>> checkpoints = {};
};

/// Damage is a finding, not an exception. If it throws once the checks have begun, `partial` gets
/// the error and what was found until then.
VerifyReport verify(const VerifyRequest& request, const Context& context = {},
                    VerifyReport* partial = nullptr);

struct RunRequest {
  std::string folder;
  bool verify = false;   ///< For `run_latest`.
  Retention keep = {};   ///< For `run_prune`.
  bool dry_run = false;  ///< For `run_prune`.
};

struct RunListReport : Report {
  std::vector<RunEntry> checkpoints;
  std::optional<RunEntry> final_snapshot;
};

struct RunEntryReport : Report {
  std::optional<RunEntry> checkpoint;  ///< Unset if there is none, and then `ok` is false.
  bool verified = false;
};

/// `ok` is false if it was cancelled too late to throw.
struct RunPruneReport : Report {
  std::vector<RunEntry> removed;
  bool dry_run = false;
};

RunListReport run_list(const RunRequest& request, const Context& context = {});
RunEntryReport run_latest(const RunRequest& request, const Context& context = {});
RunEntryReport run_final(const RunRequest& request, const Context& context = {});
RunPruneReport run_prune(const RunRequest& request, const Context& context = {});

struct FormatsReport : Report {
  std::vector<FormatInfo> formats;
};

FormatsReport formats();

/// Sets an option from the text that its flag takes: `{Option::cast, "*.weight=bf16"}`. A switch
/// has no value, and an option that repeats adds one entry with each call. Throws a usage error for
/// a bad value, or for an option that the request does not have.
void set_option(InspectRequest& request, const Setting& setting);
void set_option(ConvertRequest& request, const Setting& setting);
void set_option(SaveRequest& request, const Setting& setting);
void set_option(AverageRequest& request, const Setting& setting);
void set_option(VerifyRequest& request, const Setting& setting);
void set_option(RunRequest& request, const Setting& setting);

/// Gives `sink` the JSON object that the command prints, piece by piece, without holding it. If a
/// value cannot be written, it ends the object with that error and then throws it.
void write_json(const InspectReport& report, const Spelling& spelling, const TextSink& sink);
void write_json(const SaveReport& report, const Spelling& spelling, const TextSink& sink);
void write_json(const VerifyReport& report, const Spelling& spelling, const TextSink& sink);
void write_json(const RunListReport& report, const Spelling& spelling, const TextSink& sink);
void write_json(const RunEntryReport& report, const Spelling& spelling, const TextSink& sink);
void write_json(const RunPruneReport& report, const Spelling& spelling, const TextSink& sink);
void write_json(const FormatsReport& report, const Spelling& spelling, const TextSink& sink);
/// Only the members that every report has, as for a command that threw.
void write_json(const Report& report, const Spelling& spelling, const TextSink& sink);

}  // namespace ckpt::commands
