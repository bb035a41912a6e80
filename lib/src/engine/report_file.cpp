#include "engine/report_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "ckpt/files.h"
#include "engine/write_engine.h"
#include "storage/local/commit/moving.h"
#include "storage/local/commit/write_path.h"
#include "storage/local/entries.h"
#include "storage/local/file_system.h"
#include "storage/local/mounts.h"
#include "storage/local/permissions.h"
#include "storage/path.h"

namespace ckpt {
namespace {

// A name for a descriptor may lead to a plain file, but renaming that would cut the descriptor off.
bool is_stream(const std::string& path) {
  return path_type(path) == PathType::other || path == "/dev/stdout" || path == "/dev/stderr" ||
         path.starts_with("/dev/fd/") || path.starts_with("/proc/self/fd/");
}

void write_in_place(const std::string& path, std::string_view text, int flags) {
  Descriptor file = Descriptor::open(path, O_WRONLY | flags);
  for (std::span<const std::byte> rest = bytes_of(text); !rest.empty();) {
    const ssize_t count = retrying([&] { return file_system().write(file.number(), rest); });
    if (count <= 0) fail_system("write", path, count < 0 ? errno : ENOSPC);
    rest = rest.subspan(static_cast<std::size_t>(count));
  }
  file.flush();
  file.close();
}

}  // namespace

ReportFile::ReportFile(std::string path, bool flush)
    : path_(std::move(path)), flush_(flush), transaction_(parent_of(path_), flush) {
  if (is_mount_point(path_)) fail_mount_point(path_);
  if (const auto old = Permissions::of(path_); old && old->is_private()) transaction_.conceal();
}

void ReportFile::stage(std::string_view text) {
  OutputPlan plan;
  plan.push_back({base_name(path_), PlannedBytes(text)});
  write_files(plan, {transaction_.staged(), parent_of(path_), flush_}, {.threads = 1});
  size_ = text.size();
}

std::vector<Warning> ReportFile::commit() {
  const std::string name = base_name(path_);
  if (const auto old = Permissions::of(path_)) old->give_to(join_path(transaction_.staged(), name));
  return transaction_.commit({{name}, {}, true, {{name, size_}}});
}

std::vector<Warning> save_text(const std::string& path, std::string_view text) {
  const std::string local = local_path(path);
  if (is_stream(local)) {
    write_in_place(local, text, O_APPEND);
    return {};
  }
  const std::string target = write_path(local);
  const PathType type = path_type(target);
  if (type == PathType::folder || local.ends_with('/')) fail_system("write", path, EISDIR);
  const char* obstacle = type != PathType::file   ? nullptr
                         : is_mount_point(target) ? "it is a mount point"
                         : ::access(parent_of(target).c_str(), W_OK) != 0 && errno == EACCES
                             ? "its folder is read-only"
                             : nullptr;
  if (obstacle != nullptr) {
    write_in_place(target, text, O_TRUNC);
    return {{"not-atomic", path,
             fmt::format("{} was overwritten in place, since {}", quote(path), obstacle)}};
  }
  ReportFile file(target, true);
  file.stage(text);
  return file.commit();
}

}  // namespace ckpt
