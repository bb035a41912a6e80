#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ckpt/checkpoint.h"
#include "ckpt/runtime.h"

namespace ckpt {

/// Which of a Paddle tensor's two names to use: `fc.weight` or `linear_0.w_0`.
enum class PaddleNames { automatic, structured, internal };

struct OpenOptions {
  std::string format;   ///< Empty: recognise it by content.
  std::string spec;     ///< A JSON file describing OneFlow variables that have no `meta`.
  std::string program;  ///< The program that names the records of a Paddle tensor stream.
  bool allow_unfinished = false;
  PaddleNames paddle_names = PaddleNames::automatic;  ///< Automatic: as the file is keyed.
  std::string variant = {};  ///< Such as "fp16": which weights of a model folder to read.
  /// The folder that has the model's config and other companion files, if the input's own does not.
  std::string companions = {};
};

/// Reads the index of a file, folder or prefix, or of standard input for "-". No tensor data is
/// read and nothing in the file is run. The result is one version of the checkpoint: if its files
/// are changed later, reading gives the data as it was, or throws.
Checkpoint open(const std::string& path, const OpenOptions& options = {});

/// What to do with tied tensors in a format that cannot share data between names.
enum class Tied { copy, once };

/// Which tensors are cut among ranks, and how.
struct Split {
  std::string glob;
  std::int64_t axis = 0;  ///< Negative ones count from the last.
  /// The proportions of the sections along the axis, as of a fused QKV. Each rank has its share of
  /// every section. Empty: one section.
  std::vector<std::int64_t> sections = {};
};

struct SaveOptions {
  std::string format;           ///< Empty: chosen by the path's suffix.
  std::optional<int> protocol;  ///< The pickle protocol, 2 to 4.
  bool force = false;           ///< Replace an existing checkpoint.
  bool verify = false;          ///< Read the output back before it takes its name.
  bool dry_run = false;         ///< Check and plan only.
  bool sync = true;             ///< Flush to disk. The save is atomic either way.
  std::string manifest;         ///< Also write a manifest to this file.
  std::uint64_t max_shard_size = 0;
  Tied tied = Tied::copy;
  std::map<std::string, std::string> metadata;  ///< For safetensors.
  std::vector<std::string> optimizer;           ///< Globs of what belongs in a `.pdopt`.
  std::string program;                          ///< A program file to write beside the tensors.
  PaddleNames paddle_names = PaddleNames::automatic;  ///< Automatic: as the format needs.
  /// Only this rank of the job writes. The others touch nothing, and do not wait for it.
  std::optional<std::int64_t> global_dst_rank;
  std::optional<World> world;  ///< For `global_dst_rank`. Unset: what the launcher says.
  /// For the format "hf": entries to set in the config, as keys and their JSON.
  std::vector<std::pair<std::string, std::string>> config = {};
  /// For a distributed format: how many ranks' files to write. Unset: one.
  std::optional<unsigned> ranks = {};
  std::vector<Split> split = {};  ///< What is cut into a piece for each. The last match wins.
  /// Let the file system or the store take unchanged data from the source's files. The output's
  /// bytes are the same either way. A run folder never does it.
  bool clone = true;
};

/// One way in which a checkpoint is not what it should be.
struct Finding {
  /// "missing", "unexpected", "shape", "dtype", "value", "non-finite", "all-zero", "checksum",
  /// "damaged", "unfinished", "empty" or "unsafe".
  std::string kind;
  std::string name;
  std::string message;
  std::string hint = {};  ///< A likely cause; may be empty.
  std::optional<std::uint64_t> mismatched = {};
  std::optional<double> max_abs = {};
  std::optional<Shape> first_index = {};
  std::optional<Shape> max_index = {};  ///< Where `max_abs` is.
  Wording wording = {};                 ///< The message as data, if it names an option.
  Wording hint_wording = {};            ///< Likewise for the hint.
};

struct WrittenFile {
  std::string path;
  std::uint64_t bytes = 0;
};

struct SaveReport {
  std::string path;
  std::string format;
  bool written = true;  ///< False on a rank that is not the destination, which reports no more.
  std::uint64_t tensors = 0;
  std::uint64_t total_bytes = 0;  ///< Of tensor data.
  std::uint64_t dropped = 0;      ///< Values left out on request.
  std::vector<WrittenFile> files;
  std::vector<std::string> pruned;  ///< What a run folder removed afterwards.
  std::vector<Warning> warnings;
  /// What `SaveOptions::verify` found. If there is anything here, nothing was saved.
  std::vector<Finding> findings;
  /// Entries of the old checkpoint that go, or in a dry run would, and that no new one replaces.
  std::vector<std::string> removed = {};
  /// Of the files' bytes, those that were cloned, or copied by the store, and not written.
  std::uint64_t shared_bytes = 0;
};

/// Writes a checkpoint that equals `checkpoint` and loads in the format's framework, or throws and
/// leaves the old one whole. "-" is standard output.
SaveReport save(const Checkpoint& checkpoint, const std::string& path,
                const SaveOptions& options = {}, const Runtime& runtime = {});

/// Where a single-file format can be written instead of a path.
struct Stream {
  Stream() = default;
  /// A stream that goes bad is an I/O error.
  Stream(std::ostream& out);

  /// Given the bytes in order, one call at a time, from any thread. May throw.
  std::function<void(std::span<const std::byte>)> write;
  std::function<void()> flush;  ///< Optional.
};

/// `options.format` must be set.
SaveReport save(const Checkpoint& checkpoint, const Stream& stream, const SaveOptions& options,
                const Runtime& runtime = {});

struct FormatInfo {
  std::string name;
  std::string description;
  std::vector<std::string> suffixes;  ///< Output paths that choose it; "/" stands for a folder.
  std::vector<DType> dtypes;
  bool writable = false;
};

std::vector<FormatInfo> formats();

}  // namespace ckpt
