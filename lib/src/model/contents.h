#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/message.h"
#include "ckpt/checkpoint.h"
#include "model/graph.h"

namespace ckpt {

/// A file that travels beside the tensors, such as a framework's description of the network.
struct Companion {
  std::string role;    ///< `kProgram`, or the name or suffix that its format gives it.
  std::string format;  ///< The one that it is copied within.
  std::string path;
  SourcePtr bytes;
};

constexpr std::string_view kProgram = "program";

class ChecksummedSource;
class Folder;
using Checksums = std::vector<std::shared_ptr<const ChecksummedSource>>;

/// A folder that lacks the file which says that its save is finished.
struct UnfinishedFolder {
  std::string path;
  std::string_view marker;
};

using TextPairs = std::vector<std::pair<std::string, std::string>>;

/// What a `Checkpoint` holds.
struct Contents {
  Graph graph;
  Value root = kAbsent;

  std::string path;
  std::string format;
  std::string first_part_format;  ///< Of one that was built from parts.
  Framework framework = Framework::none;
  TextPairs properties;
  TextPairs metadata;
  std::vector<std::string> foreign_classes;
  std::vector<Warning> warnings;

  /// Further records of a torch zip: a dict from their names to tensors of their bytes.
  Value attachments = kAbsent;
  /// A digest of a TorchScript archive's code, as a string.
  Value code = kAbsent;
  /// It is just the weights of something, by request or by its format, so a comparison does not
  /// expect it to have the traits of the other side.
  bool just_weights = false;

  std::vector<Companion> companions;
  /// Where the model's config and tokenizer would be; may be empty. See `ModelConfig`.
  std::string model_folder;
  /// In an archive, where no path leads: the model's own folder, or else the whole archive.
  std::shared_ptr<const Folder> archived_folder;
  std::string edited_config;  ///< The config's text, once a step has changed it.
  /// The keys in it without whose change the model would load wrongly.
  std::vector<std::string> changed_config_keys;
  /// The names of the tensors that the selection left out, if a later step has to know them.
  std::vector<std::string> left_out;
  /// Every record of the files that has a CRC, used by a tensor or not.
  Checksums checksums;
  /// Set if other processes hold parts of it. Throws unless they are all there, with whole data.
  std::function<void()> check_remote_parts;
  /// Folders among its inputs that lack their marker, unless the user accepted that.
  std::vector<UnfinishedFolder> unfinished;

  std::uint64_t dropped = 0;
  bool orientation_chosen = false;        ///< The user said whether to transpose weights.
  Framework ported_to = Framework::none;  ///< By a preset: torch or Paddle.

  void warn(std::string kind, std::string name, const Message& message) {
    warnings.push_back(make_warning(std::move(kind), std::move(name), message));
  }

  /// Null if there is none.
  const Companion* companion(std::string_view role) const;
  const Companion* program() const { return companion(kProgram); }
  /// Takes the place of one with the same role.
  void set_companion(Companion added);

  bool came_from(std::string_view name) const {
    return format == name || (format.empty() && first_part_format == name);
  }

  /// Adds the warnings and foreign classes of a part that are not here yet.
  void merge_warnings(const Contents& part);
  /// Copies in the graph of a part, and what is known about it. Returns the part's root.
  Value absorb(const Contents& part);
};

Contents& contents_of(Checkpoint& checkpoint);
const Contents& contents_of(const Checkpoint& checkpoint);

void warn_of_stray(Contents& contents, const std::string& relative_path);

/// The warning that the attachments of `contents` do not go along, if it has any.
void warn_of_attachments_left(const Contents& contents, std::vector<Warning>& warnings);

/// The value of `key`; null if there is none.
const std::string* find_pair(const TextPairs& pairs, std::string_view key);

}  // namespace ckpt
