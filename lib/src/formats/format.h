#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/io.h"
#include "engine/output_plan.h"
#include "formats/common/input.h"
#include "model/contents.h"

namespace ckpt {

/// How much of a value graph a format can hold. Each level includes those before it.
enum class Structure {
  one_tensor,
  flat_tensors,    ///< Nesting is flattened into names.
  plain_values,    ///< Nesting, numbers and text.
  python_objects,  ///< Cycles too, and the objects of the format's own framework.
};

/// A format's statement of what it can hold, which is checked before anything is written.
struct Abilities {
  Structure structure = Structure::flat_tensors;
  std::vector<DType> dtypes;
  std::vector<Layout> layouts = {Layout::dense};
  std::size_t max_rank = 64;
  bool shares_ties = false;
  bool keeps_internal_names = false;
  bool keeps_attachments = false;
  /// Whatever its structure, it holds a table of typed keys at the top: model/facts/key_table.h.
  bool holds_key_table = false;
  /// Tensors are stored by name, so the names must differ.
  bool needs_distinct_names = true;
  /// Dicts are rebuilt from names, so their keys become text, and neither they nor their tensors
  /// keep Python attributes. The format's `adapt` takes those out.
  bool rebuilds_dicts = false;
  /// Why the format cannot have this name or leaf; empty if it can. Optional.
  std::string_view (*name_problem)(std::string_view name) = nullptr;
  std::string_view (*leaf_problem)(const Graph& graph, Value leaf) = nullptr;
};

/// What the target path stands for.
enum class Footprint {
  file,
  siblings,  ///< Files beside each other, named after the path.
  folder,
};

struct WriteRequest {
  std::string name;  ///< The last part of the target path, or "-".
  const SaveOptions& options;
  const Runtime& runtime;
  std::vector<Warning>& warnings;
  /// What lies beside the target. Null for a stream, or a folder that is not there yet.
  const Folder* neighbours = nullptr;

  int protocol() const { return options.protocol.value_or(4); }
  bool has_neighbour(const std::string& file) const {
    return neighbours != nullptr && neighbours->has_file(file);
  }
};

/// The evidence that a probe found. The format with the most reads the input.
enum class Evidence { none, container, suffix, content };

struct Format;

/// What is in a folder besides the files that a save writes.
struct Leftovers {
  std::vector<std::string> removed;  ///< The old checkpoint's files, which go or are replaced.
  std::vector<Warning> warnings;     ///< Of those that stay.
};

/// What the code around a format has to know of its folders.
struct FolderRules {
  /// The entries that make up its checkpoint in a folder, damaged or not; none if there is none.
  /// A save may replace just these, and pruning remove them. Throws if other files would go along.
  std::vector<std::string> (*own_entries)(const Folder& folder, const Format& format) = nullptr;
  std::string_view marker = {};  ///< The file that says that the folder is finished; may be empty.
  /// It may be written into a folder that holds only other programs' files.
  bool shares_folder = false;
  /// Its reader warns of every file that it does not take in.
  bool warns_of_strays = false;
  /// Whether a folder that its probe claims is more likely something else. Optional.
  bool (*is_lookalike)(Input& input) = nullptr;
  /// Whether that subfolder is a part of such a checkpoint, and no checkpoint itself. Optional.
  bool (*is_part)(const Folder& folder, const std::string& name) = nullptr;
  /// For a format whose files can have any name. A save then replaces just the files that it writes
  /// and those that this names, also in subfolders, and `own_entries` serves only pruning.
  /// Optional.
  Leftovers (*leftovers)(const Folder& folder, const OutputPlan& plan) = nullptr;
};

struct Format {
  std::string_view name;
  std::string_view description;
  std::vector<std::string_view> suffixes = {};        ///< Of output paths that choose it.
  std::vector<std::string_view> other_suffixes = {};  ///< That its files also have.
  Framework framework = Framework::none;
  Footprint footprint = Footprint::file;
  FolderRules folder = {};  ///< Needed by a format that writes folders.
  Abilities abilities;
  std::vector<int> protocols = {};
  /// Those of protocol, metadata, optimizer, program, config, companions, ranks and split that it
  /// takes. The rest are refused. With max_shard_size here, its writer cuts the shards itself.
  std::vector<Option> options = {};
  std::vector<const Annotation*> keeps = {};  ///< The loss of any other is warned of.
  /// It also needs a program, a config or certain keys, so it is never suggested as a target.
  bool needs_more_than_values = false;
  /// The usual name of a whole model's file, for a format that can be sharded.
  std::string_view model_file = {};

  /// Whether a file of that name is a part of this format, whatever it holds. Optional.
  bool (*owns_name)(const std::string& name) = nullptr;
  Evidence (*probe)(Input& input) = nullptr;
  Contents (*read)(Input& input) = nullptr;
  /// A wider way to write the format, for what its own reader brings and the usual way cannot
  /// hold, such as the pickled dict in an npy file. Unset for other contents. Optional.
  std::optional<Format> (*wider_variant)(const Contents& contents) = nullptr;
  /// A changed copy, if the format needs the checkpoint itself to change. Optional.
  std::optional<Contents> (*adapt)(const Contents& contents, const WriteRequest& request) = nullptr;
  /// Warns of what would surprise the framework or the user in the output. Optional.
  void (*add_warnings)(const Contents& contents, const WriteRequest& request) = nullptr;
  /// Given contents that it can hold. Null for a format that is only read.
  OutputPlan (*write)(const Contents& contents, const WriteRequest& request) = nullptr;

  bool takes(Option option) const { return std::ranges::find(options, option) != options.end(); }
  bool keeps_annotation(const Annotation& annotation) const {
    return std::ranges::find(keeps, &annotation) != keeps.end();
  }
};

inline OutputPlan single_file(const WriteRequest& request, PlannedBytes content) {
  OutputPlan plan;
  plan.push_back({request.name, std::move(content)});
  return plan;
}

}  // namespace ckpt
