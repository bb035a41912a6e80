#include "formats/wrappers/archive_folder.h"

#include <algorithm>
#include <set>

#include "base/limits.h"
#include "base/text.h"
#include "formats/registry.h"
#include "storage/journal_record.h"
#include "storage/path.h"
#include "storage/staging.h"

namespace ckpt {
namespace {

using MemberType = ArchiveMember::Type;

constexpr std::size_t kDeepestMember = 64;
constexpr int kLongestLinkChain = 40;

// Without `.`, `..` and empty parts. One that leads outside starts with "..".
std::string plain_member_path(std::string_view path) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(path, '/')) {
    if (part == ".." && !parts.empty() && parts.back() != "..") {
      parts.pop_back();
    } else if (!part.empty() && part != ".") {
      parts.emplace_back(part);
    }
  }
  return join(parts, "/");
}

bool is_litter(std::string_view path) {
  return std::ranges::any_of(split(path, '/'), [](std::string_view part) {
    return part == "__MACOSX" || part == ".DS_Store" || part.starts_with("._") ||
           part.starts_with(kHiddenPrefix);
  });
}

bool has_entries_below(const ArchiveFolder::Entries& entries, const std::string& key) {
  const auto below = entries.lower_bound(key + '/');
  return below != entries.end() && below->first.starts_with(key + '/');
}

bool is_link(const ArchiveMember& member) {
  return member.type == MemberType::symbolic_link || member.type == MemberType::hard_link;
}

// Null unless it leads to a file in the archive.
SourcePtr data_behind_link(const ArchiveFolder::Entries& entries, const ArchiveMember* member) {
  for (int step = 0; step < kLongestLinkChain && is_link(*member); ++step) {
    if (member->target.starts_with('/')) return nullptr;
    const std::string start = member->type == MemberType::hard_link ? "" : member->name + "/../";
    const auto found = entries.find(plain_member_path(start + member->target));
    if (found == entries.end()) return nullptr;
    member = &found->second;
  }
  return member->data;
}

void add_entry(ArchiveFolder::Entries& entries, ArchiveMember member) {
  if (member.name.empty() || !stays_inside(member.name))
    fail_damaged("the member {} would lie outside the archive's folder", quote(member.name));
  const std::string key = plain_member_path(member.name);
  if (static_cast<std::size_t>(std::ranges::count(key, '/')) >= kDeepestMember)
    fail(ErrorKind::limit, "the member {} lies over {} folders deep", quote(key), kDeepestMember);
  if (base_name(key) == kJournalName)
    fail_unfinished("the archive was made during a save, or after one was killed; unpack it");
  // tar links a file to itself if it is named twice.
  const bool is_repetition =
      member.type == MemberType::hard_link && plain_member_path(member.target) == key;
  if (key.empty() || is_litter(key) || (is_repetition && entries.contains(key))) return;
  const bool is_folder = member.type == MemberType::folder;
  member.name = key;
  const auto [entry, is_new] = entries.try_emplace(key, std::move(member));
  if (!is_new && !(is_folder && entry->second.type == MemberType::folder))
    fail_damaged("two members of the archive are named {}", quote(key));
}

[[noreturn]] void fail_read_only() {
  fail_usage("ckpt does not write into an archive");
}

}  // namespace

std::shared_ptr<const ArchiveFolder> ArchiveFolder::of(std::string path, ArchiveMembers members,
                                                       Unpacker& unpacker) {
  const auto entries = std::make_shared<Entries>();
  for (ArchiveMember& member : members) add_entry(*entries, std::move(member));
  for (auto& [key, member] : *entries) {
    if (member.type != MemberType::folder && has_entries_below(*entries, key))
      fail_damaged("the member {} is no folder, but others lie in it", quote(key));
    if (is_link(member)) member.data = data_behind_link(*entries, &member);
    if (is_link(member) && member.data) unpacker.count(member.data->size());
  }
  return std::make_shared<ArchiveFolder>(std::move(path), entries, "", false);
}

ArchiveFolder::ArchiveFolder(std::string path, std::shared_ptr<const Entries> entries,
                             std::string prefix, bool checks_on_opening)
    : Folder(std::move(path)),
      entries_(std::move(entries)),
      prefix_(std::move(prefix)),
      checks_on_opening_(checks_on_opening) {}

FolderPtr ArchiveFolder::checking_files(std::vector<Unsearched> unsearched) const {
  const auto view = std::make_shared<ArchiveFolder>(path(), entries_, prefix_, true);
  view->unsearched_ = std::move(unsearched);
  return view;
}

std::string ArchiveFolder::key_of(std::string_view relative) const {
  return plain_member_path(fmt::format("{}/{}", prefix_, relative));
}

std::vector<std::string> ArchiveFolder::names_in(std::string_view relative) const {
  std::string start = key_of(relative);
  if (!start.empty()) start += '/';
  std::set<std::string> names;
  auto entry = entries_->lower_bound(start);
  while (entry != entries_->end() && entry->first.starts_with(start)) {
    const std::size_t slash = entry->first.find('/', start.size());
    const std::string key = entry->first.substr(0, slash);
    names.insert(key.substr(start.size()));
    // '0' follows '/', so that is the first entry after those of the subfolder.
    entry = slash == std::string::npos ? std::next(entry) : entries_->lower_bound(key + '0');
  }
  return {names.begin(), names.end()};
}

PathType ArchiveFolder::type(std::string_view relative) const {
  const std::string key = key_of(relative);
  const auto found = entries_->find(key);
  if (found == entries_->end())
    return key.empty() || has_entries_below(*entries_, key) ? PathType::folder : PathType::missing;
  if (found->second.data) return PathType::file;
  return found->second.type == MemberType::folder ? PathType::folder : PathType::other;
}

FolderPtr ArchiveFolder::child(std::string_view relative) const {
  return std::make_shared<ArchiveFolder>(path_of(relative), entries_, key_of(relative),
                                         checks_on_opening_);
}

SourcePtr ArchiveFolder::open_file(std::string_view relative) const {
  const PathType found = type(relative);
  if (found == PathType::missing || found == PathType::folder) {
    fail_at(ErrorKind::damaged, "the archive has no file of this name", path_of(relative));
  }
  const ArchiveMember& member = entries_->at(key_of(relative));
  if (!member.data) {
    fail_at(ErrorKind::unsupported,
            is_link(member)
                ? say("this is a link to {}, which is no file in the archive", quote(member.target))
                : Message("this is a device or a pipe, not a file"),
            path_of(relative));
  }
  const auto* recorded = dynamic_cast<const ChecksummedSource*>(member.data.get());
  if (checks_on_opening_ && recorded != nullptr &&
      (recorded->size() <= 16 * kMiB || !has_format_suffix(member.name)))
    recorded->check();
  return member.data;
}

std::unique_ptr<Staging> ArchiveFolder::stage(bool /*flush*/, const Runtime& /*runtime*/) const {
  fail_read_only();
}

std::unique_ptr<OutputFolder> ArchiveFolder::join_output(const std::string& /*token*/,
                                                         const std::string& /*subfolder*/,
                                                         bool /*flush*/) const {
  fail_read_only();
}

}  // namespace ckpt
