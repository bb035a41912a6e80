#include "formats/wrappers/reading.h"

#include <algorithm>
#include <map>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "ckpt/files.h"
#include "codecs/archives/tar_reader.h"
#include "formats/common/unrecognised.h"
#include "formats/registry.h"
#include "formats/wrappers/names.h"
#include "formats/wrappers/search.h"
#include "storage/opened_files.h"
#include "storage/path.h"

namespace ckpt {
namespace {

constexpr int kDeepestWrapper = 4;
constexpr std::size_t kMostMembersShown = 10;

/// One wrapper among those that this thread is inside. They share the outermost one's `Unpacker`.
class WrapperLevel {
 public:
  explicit WrapperLevel(const Source& file)
      : outer_(innermost()), depth_(outer_ != nullptr ? outer_->depth_ + 1 : 1), own_(file.size()) {
    if (depth_ > kDeepestWrapper) {
      fail(ErrorKind::limit, "archives and compressed files are nested over {} deep",
           kDeepestWrapper);
    }
    innermost() = this;
  }
  WrapperLevel(const WrapperLevel&) = delete;
  WrapperLevel& operator=(const WrapperLevel&) = delete;
  ~WrapperLevel() { innermost() = outer_; }

  Unpacker& unpacker() { return outer_ != nullptr ? outer_->unpacker() : own_; }

 private:
  static WrapperLevel*& innermost() {
    thread_local WrapperLevel* level = nullptr;
    return level;
  }

  WrapperLevel* outer_;
  int depth_;
  Unpacker own_;
};

// "inside tar in gzip"
void note_wrapper(Contents& contents, std::string_view kind, std::uint64_t unread_bytes) {
  const auto noted = std::ranges::find_if(contents.properties,
                                          [](const auto& each) { return each.first == "inside"; });
  if (noted == contents.properties.end()) {
    contents.properties.emplace_back("inside", kind);
  } else {
    noted->second += fmt::format(" in {}", kind);
  }
  if (unread_bytes == 0) return;
  contents.warn("trailing-data", "",
                fmt::format("{} of the file lie outside its {} data, and are not read",
                            format_size(unread_bytes), kind));
}

Contents read_compressed(const Input& input, Compression compression) {
  WrapperLevel level(*input.file());
  const Decompressed inner = level.unpacker().decompress(input.file(), compression);
  Location location = input.location();
  location.name = without_compression_suffix(location.name);
  Input content(std::move(location), input.options(), inner.content);
  try {
    Contents contents = read_input(content);
    note_wrapper(contents, name_of(compression), inner.unread_bytes);
    return contents;
  } catch (const Error& error) {
    // The bytes and offsets that it names are not those of the file.
    if (!error.file().empty() ||
        (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::unsupported))
      throw;
    fail_at(error.kind(), say("in its {} data: {}", name_of(compression), cause_of(error)), {},
            error.name(), error.code());
  }
}

// The length of the folder that they all lie in, with its slash.
std::size_t common_folder_size(const std::vector<FoundCheckpoint>& found) {
  std::string_view common = found[0].member;
  for (const FoundCheckpoint& each : found) {
    const auto end = std::ranges::mismatch(common, each.member).in1;
    common = common.substr(0, static_cast<std::size_t>(end - common.begin()));
  }
  return common.rfind('/') + 1;
}

std::string without_file_suffixes(const FoundCheckpoint& each) {
  if (each.is_folder) return each.member;
  std::string path = without_suffix(without_compression_suffix(each.member), ".index.json");
  if (!is_named_checkpoint_or_archive(path)) return each.member;
  if (path.ends_with(".pth.tar")) path = without_suffix(path, ".tar");
  return path.substr(0, path.rfind('.'));
}

// Each goes under its path, without the suffix unless that alone tells it from another.
Contents nest_under_names(std::vector<FoundCheckpoint> found) {
  std::ranges::sort(found, {}, &FoundCheckpoint::member);
  std::map<std::string, int> uses;
  for (const FoundCheckpoint& each : found) {
    const std::string stem = without_file_suffixes(each);
    ++uses[stem];
    for (std::size_t end = each.member.size(); end != std::string::npos && end > 0;
         end = each.member.rfind('/', end - 1)) {
      if (each.member.substr(0, end) != stem) ++uses[each.member.substr(0, end)];
    }
  }
  Contents all;
  all.format = found[0].contents.format;
  all.root = all.graph.add_dict();
  const std::size_t common = common_folder_size(found);
  std::map<std::string, Value> dicts;
  std::vector<std::string> members;
  for (FoundCheckpoint& each : found) {
    const std::string stem = without_file_suffixes(each);
    const std::string& path = uses[stem] == 1 ? stem : each.member;
    Value dict = all.root;
    std::size_t start = common;
    for (std::size_t end = path.find('/', start); end != std::string::npos;
         start = end + 1, end = path.find('/', start)) {
      Value& below = dicts[path.substr(0, end)];
      if (below == kAbsent)
        all.graph.insert(dict, path.substr(start, end - start), below = all.graph.add_dict());
      dict = below;
    }
    all.just_weights = all.just_weights || each.contents.just_weights;
    all.graph.insert(dict, path.substr(start), all.absorb(std::exchange(each.contents, {})));
    members.push_back(each.member);
  }
  // These describe one of the parts, under other names.
  if (const Companion* program = all.program()) {
    all.warn("program-left-behind", program->path,
             "the archive holds several checkpoints, so their programs are left behind");
  }
  all.companions.clear();
  all.model_folder.clear();
  all.archived_folder.reset();
  all.properties.emplace_back("members", quote_some(members, kMostMembersShown));
  return all;
}

void add_sources_behind(const Source* source, std::unordered_set<const Source*>& seen) {
  const auto* derived = dynamic_cast<const DerivedSource*>(source);
  if (derived == nullptr || !seen.insert(source).second) return;
  for (const Source* input : derived->inputs()) add_sources_behind(input, seen);
}

// A save checks the CRCs behind its tensors. The rest that was read has gone into values already.
void check_members_without_tensors(const Contents& contents, const Checksums& taken) {
  if (taken.empty()) return;
  std::unordered_set<const Source*> behind_tensors;
  contents.graph.for_each_node([&](Value value) {
    if (contents.graph.is(value, Kind::tensor))
      add_sources_behind(contents.graph.tensor(value).view.storage.get(), behind_tensors);
  });
  for (const auto& member : taken) {
    if (!behind_tensors.contains(member.get())) member->check();
  }
}

// A reader can take in a folder as a whole, as that of Orbax does with its own records.
bool lies_in_taken_folder(const ArchiveFolder& archive, const std::string& name,
                          const std::set<std::string>& taken) {
  for (std::size_t end = name.find('/'); end != name.npos; end = name.find('/', end + 1)) {
    if (taken.contains(normal_path(archive.path_of(name.substr(0, end))))) return true;
  }
  return false;
}

void account_for_members(Contents& contents, const ArchiveFolder& archive,
                         const std::set<std::string>& taken) {
  const FolderPtr& model = contents.archived_folder;
  std::vector<std::string> checkpoints;
  std::vector<std::string> others;
  std::vector<std::string> companions;
  Checksums read;
  for (const auto& [name, member] : archive.entries()) {
    if (member.type == ArchiveMember::Type::folder) continue;
    auto checksum = std::dynamic_pointer_cast<const ChecksummedSource>(member.data);
    if (checksum) contents.checksums.push_back(checksum);
    const std::string path = archive.path_of(name);
    if (taken.contains(normal_path(path)) || is_marker_name(base_name(name))) {
      if (checksum) read.push_back(std::move(checksum));
    } else if (lies_in_taken_folder(archive, name, taken)) {
      continue;
    } else if (is_named_checkpoint_or_archive(name) || is_unreadable_weights_name(name)) {
      checkpoints.push_back(name);
    } else {
      (model && path.starts_with(join_path(model->path(), "")) ? companions : others)
          .push_back(name);
    }
  }
  check_members_without_tensors(contents, read);
  if (!companions.empty())
    contents.properties.emplace_back("companion files", quote_some(companions, kMostMembersShown));
  if (!checkpoints.empty()) {
    contents.warn("unlisted-member", checkpoints[0],
                  fmt::format("members of the archive that may hold more weights are left out: {}",
                              quote_some(checkpoints, kMostMembersShown)));
  }
  if (!others.empty()) {
    contents.warn("stray-file", others[0],
                  fmt::format("other members of the archive are left behind: {}",
                              quote_some(others, kMostMembersShown)));
  }
}

[[noreturn]] void fail_without_checkpoint(const ArchiveFolder& archive, std::string_view kind) {
  std::vector<std::string> names;
  for (const auto& [name, member] : archive.entries()) {
    if (member.type != ArchiveMember::Type::folder) names.push_back(name);
  }
  fail_unsupported("this {} file holds no checkpoint that ckpt reads: {}", kind,
                   names.empty() ? "it has no files" : "it has " + quote_some(names, 5));
}

Contents read_archive(const Input& input, std::string_view kind, ArchiveMembers members,
                      Unpacker& unpacker) {
  const OpenedFiles hidden;  // To the code around, the archive is one file.
  const auto archive = ArchiveFolder::of(
      input.location().is_standard_input() ? "standard input" : without_secrets(input.path()),
      std::move(members), unpacker);
  refuse_foreign_archive(*archive);
  auto [found, taken, unsearched] = find_checkpoints(*archive, input.options());
  if (found.empty()) fail_without_checkpoint(*archive, kind);
  const bool has_folder = std::ranges::any_of(found, &FoundCheckpoint::is_folder);
  if (found.size() == 1 && !found[0].member.empty()) {
    TextPairs& properties = found[0].contents.properties;
    std::erase_if(properties, [](const auto& each) { return each.first == "member"; });
    properties.emplace_back("member", quote(found[0].member));
  }
  Contents contents =
      found.size() == 1 ? std::move(found[0].contents) : nest_under_names(std::move(found));
  account_for_members(contents, *archive, taken);
  if (has_folder)
    unsearched.push_back({archive, std::move(taken), input.options().allow_unfinished});
  const auto* own = dynamic_cast<const ArchiveFolder*>(contents.archived_folder.get());
  if (own != nullptr || !unsearched.empty())
    contents.archived_folder =
        (own != nullptr ? *own : *archive).checking_files(std::move(unsearched));
  return contents;
}

Contents read_tar(const Input& input) {
  WrapperLevel level(*input.file());
  TarListing tar = list_tar(input.file());
  Contents contents = read_archive(input, "tar", std::move(tar.members), level.unpacker());
  note_wrapper(contents, "tar", tar.unread_bytes);
  return contents;
}

Contents read_zip(const Input& input, const ZipArchive& zip) {
  WrapperLevel level(*input.file());
  for (const ZipMember& member : zip.members()) {
    if (member.data->size() != member.stored_size) level.unpacker().count(member.data->size());
  }
  Contents contents = read_archive(input, "zip", members_of_zip(zip.members()), level.unpacker());
  note_wrapper(contents, "zip", zip.unread_bytes());
  return contents;
}

}  // namespace

bool is_compressed_or_tar(const Input& input) {
  return starts_like_tar(input.head()) || compression_of(input.head());
}

std::optional<Contents> read_wrapped(Input& input) {
  // First, since a tar starts with a name, which can look like any signature.
  if (starts_like_tar(input.head())) return read_tar(input);
  // The length of a safetensors header can look like a signature.
  const bool is_safetensors = input.head().find(std::string_view("\0\0\0\0{", 5)) == 4;
  if (const auto compression = compression_of(input.head()); compression && !is_safetensors)
    return read_compressed(input, *compression);
  if (ZipArchive::starts_like_zip(input.head()) && evidence_for(input) == Evidence::none)
    return read_zip(input, *input.zip());
  return std::nullopt;
}

}  // namespace ckpt
