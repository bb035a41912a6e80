#include "storage/remote/remote_folder.h"

#include <algorithm>
#include <cerrno>

#include "base/error.h"
#include "base/text.h"
#include "runtime/job.h"
#include "storage/path.h"
#include "storage/remote/commit/bucket_output.h"
#include "storage/remote/commit/bucket_staging.h"
#include "storage/remote/commit/settling.h"
#include "storage/remote/committed_view.h"
#include "storage/remote/opened_versions.h"
#include "storage/remote/remote_file.h"

namespace ckpt {

RemoteFolder::RemoteFolder(std::shared_ptr<CommittedView> view, std::string key, std::string path,
                           std::string named)
    : Folder(std::move(path)),
      view_(std::move(view)),
      address_{view_->store(), std::move(key)},
      named_(std::move(named)) {}

// A name from a file is spelled as for a disk, where `./a` and `a//b` are allowed.
std::string RemoteFolder::key_of(std::string_view relative) const {
  std::string key = address_.key;
  for (const std::string_view name : split(relative, '/')) {
    if (name == "..") fail_damaged("{} lies outside the folder", quote(relative));
    if (!name.empty() && name != ".") key = prefix_of(key).append(name);
  }
  return key;
}

bool RemoteFolder::awaits_commit_of(std::string_view name) const {
  return view_->awaits_commit_of(key_of(name));
}

std::vector<std::string> RemoteFolder::names_in(std::string_view relative) const {
  auto names = view_->names(prefix_of(key_of(relative)));
  if (names) return std::move(*names);
  // The folder around a file is listed only in search of its companions.
  if (!named_.empty() || address_.store->bucket() == nullptr) return {};
  fail_at(ErrorKind::io, "cannot list it: access is denied; that needs the right s3:ListBucket",
          without_trailing_slashes(path_of(relative)));
}

PathType RemoteFolder::type(std::string_view relative) const {
  const std::string key = key_of(relative);
  const FirstRead first = view_->file(key);
  if (first.outcome == FirstRead::Outcome::found) return PathType::file;
  if (view_->is_folder(key)) return PathType::folder;
  if (first.outcome == FirstRead::Outcome::refused && !named_.empty() && relative == named_)
    fail_at(ErrorKind::io, Message(first.refusal), path_of(relative));
  return PathType::missing;
}

SourcePtr RemoteFolder::open_file(std::string_view relative) const {
  const std::string key = key_of(relative);
  FirstRead first = view_->file(key);
  if (first.outcome == FirstRead::Outcome::refused)
    fail_at(ErrorKind::io, Message(first.refusal), path_of(relative));
  if (first.outcome == FirstRead::Outcome::missing) {
    if (view_->is_folder(key)) fail_system("read it as a file", path_of(relative), EISDIR);
    fail_system("open", path_of(relative), ENOENT);
  }
  view_->note_opened(key, first.info);
  note_version(path_of(relative), first.info);
  if (first.whole) return first.whole;
  return open_object(address_.store, std::move(first.info), first.head);
}

int RemoteFolder::access_error(std::string_view name) const {
  // `type` reports a refusal of the named entry, with its cause.
  const bool is_missing = type(name) == PathType::missing;
  return is_missing && view_->file(key_of(name)).outcome == FirstRead::Outcome::refused ? EACCES
                                                                                        : 0;
}

FolderPtr RemoteFolder::child(std::string_view relative) const {
  return std::make_shared<RemoteFolder>(view_, key_of(relative), path_of(relative));
}

bool RemoteFolder::holds_just_files(std::string_view relative,
                                    std::initializer_list<std::string_view> names) const {
  const std::string prefix = prefix_of(key_of(relative));
  const auto found = view_->names(prefix);
  return found && found->size() == names.size() &&
         std::ranges::all_of(names, [&](std::string_view name) {
           return view_->file(prefix + std::string(name)).outcome == FirstRead::Outcome::found;
         });
}

// A folder is only its objects, so one that has nothing but a save's own does not exist yet.
void RemoteFolder::require_whole(std::string_view prefix) const {
  const std::string own = prefix_of(address_.key);
  if (prefix.empty() && !own.empty() && address_.store->bucket() != nullptr &&
      view_->has_hidden_names(own) && names().empty())
    fail_system("open", path(), ENOENT);
}

BucketPtr RemoteFolder::writable_store() const {
  const Bucket* bucket = address_.store->bucket();
  if (bucket == nullptr)
    fail_at(ErrorKind::usage, "this location can only be read; write to a disk or to s3://",
            path());
  return {address_.store, bucket};
}

void RemoteFolder::require_replaceable(const std::string& /*name*/) const {
  writable_store();
}

std::unique_ptr<Staging> RemoteFolder::stage(bool /*flush*/, const Runtime& runtime) const {
  return stage_in_bucket({writable_store(), prefix_of(address_.key)}, runtime);
}

std::unique_ptr<OutputFolder> RemoteFolder::join_output(const std::string& token,
                                                        const std::string& /*subfolder*/,
                                                        bool /*flush*/) const {
  return join_bucket_output({writable_store(), prefix_of(address_.key)}, token);
}

void RemoteFolder::clear_up(const Runtime& runtime) const {
  const JobScope scope(runtime);
  clear_up_home({writable_store(), prefix_of(address_.key)}, runtime);
}

FolderPtr remote_folder(Address address, std::string path, std::string named) {
  const std::string top = prefix_of(address.key);
  // Files that are opened together are then found by one listing.
  const std::string shared_as =
      address.store->bucket() != nullptr ? address.store->url_of(top) : "";
  auto view = std::static_pointer_cast<CommittedView>(
      watched_view(shared_as, [&] { return std::make_shared<CommittedView>(address.store, top); }));
  return std::make_shared<RemoteFolder>(std::move(view), std::move(address.key), std::move(path),
                                        std::move(named));
}

}  // namespace ckpt
