#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/io.h"

namespace ckpt {

/// Floating values agree when |actual - expected| <= absolute + relative * |expected|.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

struct VerifyOptions {
  std::optional<Tolerance> tolerance;  ///< Unset: the same dtypes and bits.
  bool finite = false;
  std::vector<std::string> nonzero;  ///< Globs of tensors that must not be all zeros.
  std::string manifest;              ///< A manifest to check against.
  std::string write_manifest;        ///< A manifest to write if nothing is found.
  bool allow_unmatched = false;
  /// Find what loading the files in Python could call, beyond the constructors of plain data. This
  /// judges all that is at the path which a checkpoint was opened from, whatever was selected.
  bool safe = false;
  std::vector<std::string> allow = {};  ///< Globs of the further globals that `safe` lets pass.
};

/// A checkpoint that was checked on its own, because it lies in the folder that was named.
struct CheckedFile {
  std::string path;
  std::string format;
  bool checksummed = false;
  bool whole = true;
};

/// A file or folder that a verdict does not cover.
struct UncheckedFile {
  std::string path;
  std::string reason;
};

struct VerifyReport {
  std::uint64_t compared = 0;  ///< Tensors and plain values.
  std::uint64_t total_bytes = 0;
  bool checksummed = false;       ///< Whether the data had checksums to check.
  std::vector<Finding> findings;  ///< Worst first.
  std::vector<Warning> warnings;
  std::vector<CheckedFile> checked = {};
  std::vector<UncheckedFile> unchecked = {};
};

/// Reads every byte and checks all that the format records. Damage is a finding, not an exception.
VerifyReport verify(const Checkpoint& checkpoint, const VerifyOptions& options = {},
                    const Runtime& runtime = {});

/// Lists every difference between two checkpoints. The other checks apply to `actual`.
VerifyReport verify(const Checkpoint& expected, const Checkpoint& actual,
                    const VerifyOptions& options = {}, const Runtime& runtime = {});

/// Checks every checkpoint in and below a folder, such as an optimizer's state beside the weights.
/// `options` apply to the one that `open` finds there, and `finite` and `safe` to all. A folder
/// that is not itself a checkpoint takes no other option, and is an error unless it holds weights.
VerifyReport verify_folder(const std::string& path, const OpenOptions& open_options = {},
                           const VerifyOptions& options = {}, const Runtime& runtime = {});

/// What lies in a folder besides the checkpoint that is read from it. This is for a caller that
/// transforms or compares that checkpoint, and so cannot use `verify_folder`.
class OtherFiles {
 public:
  /// As `ckpt::open`. It also notes the other files, even if the checkpoint is damaged.
  Checkpoint open(const std::string& path, const OpenOptions& options = {});
  /// Checks the checkpoints among them, and adds the rest to `report.unchecked`.
  void verify(bool finite, VerifyReport& report, const Runtime& runtime = {}) const;
  /// Adds them all to `report.unchecked`, with a warning if there are checkpoints among them.
  void leave_out(VerifyReport& report) const;

 private:
  std::vector<std::string> paths_;
  bool allow_unfinished_ = false;
};

struct RoundTripOptions {
  /// Empty: every format that can hold the checkpoint. A named one that cannot is an error.
  std::vector<std::string> formats;
  std::string work_dir;  ///< Empty: the system's folder for large temporary files.
  /// Such as "cuda:0": put the tensors there first, and save them with `async_save`.
  std::string device;
};

struct RoundTrip {
  std::string format;
  std::string status;  ///< "passed", "failed" or "skipped"
  std::string reason;
  std::vector<Finding> findings;
};

/// Writes the checkpoint in each format, reads it back, compares and cleans up.
std::vector<RoundTrip> round_trip(const Checkpoint& checkpoint, const RoundTripOptions& options,
                                  const Runtime& runtime = {});

}  // namespace ckpt
