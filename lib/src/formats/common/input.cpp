#include "formats/common/input.h"

#include <cerrno>
#include <utility>

#include "base/error.h"
#include "formats/common/pickled.h"

namespace ckpt {
namespace {

bool declares_protocol(std::string_view head) {
  // A safetensors file can start with the same bytes, as the length of its header.
  const bool header_follows =
      head.size() > 8 && head.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
  return head.starts_with('\x80') && (head.size() == 1 || (head[1] >= 2 && head[1] <= 9)) &&
         !header_follows;
}

// Protocols 0 and 1 have no signature, and many a text file starts like them.
bool may_be_old_pickle(std::string_view head, const Source& file) {
  return head.find_first_of("(]})cNIKLFSVXUTJGM") == 0 &&
         read_string(file, file.size() - 1, 1) == ".";
}

}  // namespace

Input::Input(Location location, const OpenOptions& options)
    : location_(std::move(location)), options_(options) {
  if (path().empty()) fail_usage("the path of a checkpoint is empty");
  if (!location_.is_standard_input()) neighbours().require_whole(name());
  const PathType type = location_.type();
  if (type == PathType::folder) {
    folder_ = location_.as_folder();
    folder_->require_whole("");
  } else if (type != PathType::missing) {
    take_file(location_.open());
  }
}

Input::Input(Location location, const OpenOptions& options, SourcePtr content)
    : location_(std::move(location)), options_(options) {
  take_file(std::move(content));
}

void Input::take_file(SourcePtr file) {
  constexpr std::uint64_t kHead = 512;
  file_ = std::move(file);
  head_ = read_string(*file_, 0, std::min(kHead, file_->size()));
}

void Input::fail_wrong_type(std::string_view wanted) const {
  if (!exists()) fail_system("open", path(), ENOENT);
  fail_usage("{} is read from a {}, and this is not one", options_.format, wanted);
}

const SourcePtr& Input::file() const {
  if (!file_) fail_wrong_type("file");
  return file_;
}

const Folder& Input::folder() const {
  if (!folder_) fail_wrong_type("folder");
  return *folder_;
}

const std::vector<std::string>& Input::entries() {
  return entries_ ? *entries_ : entries_.emplace(folder().names());
}

const ZipArchive* Input::zip() {
  if (!zip_ && ZipArchive::starts_like_zip(head_))
    zip_.emplace(file_, location_.is_standard_input() ? "" : path());
  return zip_ ? &*zip_ : nullptr;
}

const Contents* Input::pickle() {
  if (is_file() && !std::exchange(tried_pickle_, true)) {
    const bool certain =
        declares_protocol(head_) ||
        (has_suffix(".pkl") && (head_.starts_with("(d") || head_.starts_with("}q")));
    try {
      if (certain || may_be_old_pickle(head_, *file_)) pickle_.emplace(read_pickle_file(file_));
    } catch (const Error& error) {
      if (certain || error.kind() != ErrorKind::damaged) throw;
    }
  }
  return pickle_ ? &*pickle_ : nullptr;
}

Contents Input::take_pickle() {
  return pickle_ ? std::move(*pickle_) : read_pickle_file(file());
}

}  // namespace ckpt
