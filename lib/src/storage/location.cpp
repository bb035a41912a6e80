#include "storage/location.h"

#include <atomic>

#include "ckpt/files.h"
#include "storage/interrupted.h"
#include "storage/kept_pipes.h"
#include "storage/local/commit/in_place.h"
#include "storage/local/commit/write_path.h"
#include "storage/local/entries.h"
#include "storage/local/input_file.h"
#include "storage/local/local_folder.h"
#include "storage/path.h"
#include "storage/remote/address.h"
#include "storage/remote/remote_folder.h"

namespace ckpt {
namespace {

std::atomic<const Scheme*> extra_scheme = nullptr;

// Null for a local path.
const Scheme* scheme_of(const std::string& text) {
  const Scheme* scheme = extra_scheme.load();
  return scheme != nullptr && text.starts_with(scheme->prefix) ? scheme : nullptr;
}

Location resolve_remote(const std::string& url) {
  require_entry_or_listing(url);
  const std::string name = base_name(url);
  const std::string folder = name.empty() ? without_trailing_slashes(url) : parent_of(url);
  return {remote_folder(address_of(folder), folder, name), name, url};
}

}  // namespace

bool Location::is_standard_input() const {
  return path == kStandardStream;
}

PathType Location::type() const {
  return is_standard_input() ? PathType::other : folder->type(name);
}

SourcePtr Location::open() const {
  const auto anew = [&] {
    return is_standard_input() ? open_standard_input() : folder->open(name);
  };
  KeptPipes* pipes = KeptPipes::current();
  return pipes != nullptr && type() == PathType::other ? pipes->open(path, anew) : anew();
}

FolderPtr Location::as_folder() const {
  return name.empty() ? folder : folder->child(name);
}

bool awaits_commit(const Location& location) {
  const auto awaits = [](const FolderPtr& folder, std::string_view name) {
    if (const auto* remote = dynamic_cast<const RemoteFolder*>(folder.get()))
      return remote->awaits_commit_of(name);
    const auto* local = dynamic_cast<const LocalFolder*>(folder.get());
    return local != nullptr && local->awaits_commit_of(name);
  };
  return awaits(location.folder, location.name) ||
         (location.type() == PathType::folder && awaits(location.as_folder(), ""));
}

std::string plain_path(const std::string& text) {
  if (scheme_of(text) != nullptr) return text;
  return is_remote(text) ? plain_url(text) : local_path(text);
}

std::string absolute_path(const std::string& text) {
  if (text.empty() || text == kStandardStream || scheme_of(text) != nullptr) return text;
  return is_remote(text) ? plain_url(text) : absolute_local_path(local_path(text));
}

std::string pinned_path(const std::string& path) {
  return is_remote(path) ? pinned_url(path) : path;
}

FolderPtr folder_at(const std::string& path) {
  if (const Scheme* scheme = scheme_of(path)) return scheme->folder_at(path);
  if (is_remote(path)) return remote_folder(address_of(path), path);
  return std::make_shared<LocalFolder>(path);
}

Location resolve(const std::string& text) {
  const std::string path = plain_path(text);
  if (scheme_of(path) == nullptr && is_remote(path)) return resolve_remote(path);
  return {folder_at(parent_of(path)), base_name(path), path};
}

bool exists_at(const std::string& text) {
  if (text.empty() || text.find('\0') != std::string::npos) return false;
  try {
    return resolve(text).type() != PathType::missing;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::usage) throw;
    return false;  // It only looks like a URL, as `w=file:///a.npy` does.
  }
}

Location locate(const Folder& folder, std::string_view relative) {
  const bool is_below = relative.find('/') != std::string_view::npos;
  const std::string path = folder.path_of(relative);
  return {is_below ? folder.child(parent_of(relative)) : folder.shared_from_this(),
          base_name(relative), path == kStandardStream ? "./-" : path};
}

std::string target_path(const std::string& text, std::vector<Warning>* warnings) {
  if (scheme_of(text) != nullptr) return without_trailing_slashes(text);
  if (!is_remote(text)) return write_path(local_path(text), warnings);
  require_writable_store(text);
  return without_trailing_slashes(plain_url(text));
}

std::optional<std::vector<Warning>> write_in_place_if_needed(const std::string& path,
                                                             std::string_view text) {
  if (scheme_of(path) != nullptr || is_remote(path)) return std::nullopt;
  return write_unreplaceable_file(local_path(path), text);
}

ExtraScheme::ExtraScheme(Scheme scheme)
    : scheme_(std::move(scheme)), previous_(extra_scheme.exchange(&scheme_)) {}

ExtraScheme::~ExtraScheme() {
  extra_scheme = previous_;
}

}  // namespace ckpt
