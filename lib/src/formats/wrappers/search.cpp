#include "formats/wrappers/search.h"

#include <algorithm>

#include "base/error.h"
#include "formats/common/parts.h"
#include "formats/common/shards/shards.h"
#include "formats/common/unrecognised.h"
#include "formats/model_folder/layout.h"
#include "formats/model_folder/reading.h"
#include "formats/oneflow/libai.h"
#include "formats/registry.h"
#include "formats/wrappers/names.h"
#include "runtime/job.h"
#include "storage/opened_files.h"
#include "storage/path.h"

namespace ckpt {
namespace {

// In a larger archive, only the names tell which files are checkpoints.
constexpr std::size_t kMostMembersProbed = 1000;

class CheckpointSearch {
 public:
  CheckpointSearch(const ArchiveFolder& archive, OpenOptions options)
      : archive_(archive), options_(std::move(options)) {
    // The names are chosen once, for the whole.
    options_.paddle_names = PaddleNames::automatic;
  }

  ArchiveSearch run() && {
    visit_folder("", {archive_.shared_from_this(), "", archive_.path()});
    if (result_.found.empty() && refusal_) throw Error(*refusal_);
    return std::move(result_);
  }

 private:
  // False if `read` gives nothing.
  template <class Read>
  bool take(const std::string& member, const Location& location, Read&& read) {
    const OpenedFiles opened;
    std::optional<Contents> contents = in_file(location.path, read);
    if (!contents) return false;
    for (const std::string& path : opened.paths()) result_.taken.insert(normal_path(path));
    contents->path = location.path;
    if (const auto* inner = dynamic_cast<const ArchiveFolder*>(contents->archived_folder.get()))
      std::ranges::copy(inner->unsearched(), std::back_inserter(result_.unsearched));
    if (contents->model_folder.empty()) contents->archived_folder.reset();
    warn_if_one_shard(*contents);
    find_archived_model_folder(*contents, location);
    keep_folder_of_config(*contents, member);
    result_.found.push_back({member, location.type() == PathType::folder, std::move(*contents)});
    return true;
  }

  // A reader may have found a config further up, under a path that leads nowhere outside.
  void keep_folder_of_config(Contents& contents, std::string member) const {
    if (contents.archived_folder || contents.model_folder.empty()) return;
    while (!member.empty() && archive_.path_of(member) != contents.model_folder)
      member.resize(member.find('/') == std::string::npos ? 0 : member.rfind('/'));
    contents.archived_folder =
        member.empty() ? archive_.shared_from_this() : archive_.child(member);
    contents.model_folder = contents.archived_folder->path();
  }

  bool has_marker_further_down(const std::string& member) const {
    const std::string start = member.empty() ? "" : member + '/';
    const ArchiveFolder::Entries& entries = archive_.entries();
    for (auto entry = entries.lower_bound(start);
         entry != entries.end() && entry->first.starts_with(start); ++entry) {
      if (entry->first.find('/', start.size()) != std::string::npos &&
          is_marker_name(base_name(entry->first)))
        return true;
    }
    return false;
  }

  // A probe that looks into subfolders also claims the folders around its checkpoint.
  bool is_claimed(const std::string& member, Input& input) const {
    const Evidence evidence = evidence_for(input);
    if (evidence != Evidence::container) return evidence != Evidence::none;
    const OpenedFiles probed;
    return std::ranges::none_of(all_formats(), [&](const Format& format) {
      return format.folder.is_lookalike != nullptr && format.probe(input) == evidence &&
             (format.folder.is_lookalike(input) || has_marker_further_down(member));
    });
  }

  std::optional<Contents> read_folder(const std::string& member, const Location& location) const {
    Input input(location, options_);
    const Folder& folder = input.folder();
    const std::vector<std::string>& names = input.entries();
    if (names.size() == 1 && folder.type(names[0]) == PathType::folder &&
        evidence_for(input) != Evidence::content)
      return std::nullopt;
    if (is_claimed(member, input)) return read_input(input);
    // A variant is an error in a folder that has none, and this may be one around the model's.
    if (options_.variant.empty() || has_any_config(folder) || !variants_in(folder).empty()) {
      if (auto contents = read_model_folder(folder, options_)) return contents;
    }
    return read_libai_folder(input);
  }

  void visit_folder(const std::string& member, const Location& location) {
    if (take(member, location, [&] { return read_folder(member, location); })) return;
    const FolderPtr folder = location.as_folder();
    std::vector<std::string> names = folder->names();
    std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
    // Those that take in others come first.
    const auto rank = [](const std::string& name) {
      return name.ends_with(kIndexSuffix) ? 0 : is_named_checkpoint_or_archive(name) ? 1 : 2;
    };
    std::ranges::stable_sort(names, {}, rank);
    for (const std::string& name : names) {
      throw_if_job_cancelled();
      const Location entry = locate(*folder, name);
      const std::string path = member.empty() ? name : fmt::format("{}/{}", member, name);
      if (result_.taken.contains(normal_path(entry.path))) continue;
      if (entry.type() == PathType::folder) {
        visit_folder(path, entry);
      } else if (!is_unreadable_weights_name(name) && (rank(name) < 2 || has_signature(entry))) {
        if (!visit_prefix(path, entry)) visit_file(path, entry);
      }
    }
  }

  bool has_signature(const Location& file) const {
    const bool is_probed =
        archive_.entries().size() <= kMostMembersProbed || file.name.ends_with(".index");
    if (!is_probed || file.type() != PathType::file) return false;
    const OpenedFiles probed;
    Input input(file, options_);
    try {
      return !input.head().empty() && evidence_for(input) != Evidence::none;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::io) throw;
      // What is cut short after a good start is a checkpoint's remains. A zip may be anything.
      constexpr std::size_t kShortest = 16;
      return error.code() == ErrorCode::truncated && input.head().size() >= kShortest &&
             !ZipArchive::starts_like_zip(input.head());
    }
  }

  // False unless the file is one of several that are a checkpoint together with their program.
  bool visit_prefix(const std::string& member, const Location& file) {
    const std::optional<std::string> path = static_prefix_of(file);
    if (!path) return false;
    const Location prefix{file.folder, file.name.substr(0, file.name.rfind('.')), *path};
    return take(member.substr(0, member.rfind('.')), prefix, [&]() -> std::optional<Contents> {
      Contents contents = read_contents(prefix, options_);
      if (contents.program() == nullptr) return std::nullopt;
      return contents;
    });
  }

  // To pass over a file that is named like a checkpoint would be to read the archive in part.
  void visit_file(const std::string& member, const Location& file) {
    try {
      take(member, file, [&] { return std::optional(read_contents(file, options_)); });
    } catch (const Error& error) {
      const std::string name = without_compression_suffix(file.name);
      if (error.kind() != ErrorKind::unsupported ||
          (has_format_suffix(name) && !may_be_another_programs(name)))
        throw;
      if (!refusal_) refusal_ = error;
    }
  }

  const ArchiveFolder& archive_;
  OpenOptions options_;
  ArchiveSearch result_;
  std::optional<Error> refusal_;  // The first, to say why nothing was found.
};

}  // namespace

ArchiveSearch find_checkpoints(const ArchiveFolder& archive, const OpenOptions& options) {
  return CheckpointSearch(archive, options).run();
}

}  // namespace ckpt
