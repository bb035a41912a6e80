#include "engine/report_file.h"

#include <algorithm>
#include <cerrno>

#include "base/error.h"
#include "ckpt/files.h"
#include "engine/write_engine.h"
#include "model/tensor.h"
#include "storage/location.h"
#include "storage/path.h"
#include "storage/remote/address.h"

namespace ckpt {

ReportFile::ReportFile(std::string path, bool flush)
    : path_(std::move(path)), change_{{base_name(path_)}, {}, true} {
  const FolderPtr folder = folder_at(parent_of(path_));
  folder->require_replaceable(base_name(path_));
  staging_ = folder->stage(flush, {});
  output_ = staging_->add_output("", change_);
}

void ReportFile::stage(std::string_view text) {
  OutputPlan plan;
  plan.push_back({base_name(path_), PlannedBytes(text)});
  output_->expect({.largest_file_size = text.size(), .last_file = base_name(path_)});
  write_files(plan, *output_, {.threads = 1});
  change_.files = {{base_name(path_), text.size()}};
}

std::vector<Warning> ReportFile::commit() {
  output_->keep_permissions(change_.files);
  return staging_->commit(change_);
}

std::vector<Warning> save_text(const std::string& path, std::string_view text) {
  if (auto warnings = write_in_place_if_needed(path, text)) return std::move(*warnings);
  const std::string target = target_path(path);
  if (path.ends_with('/') || resolve(target).type() == PathType::folder)
    fail_system("write", path, EISDIR);
  ReportFile file(target, true);
  file.stage(text);
  return file.commit();
}

std::string start_of_replaced_file(const std::string& path, std::size_t size) {
  const Location location = resolve(is_remote(path)           ? target_path(path)
                                    : path == kStandardStream ? "./-"
                                                              : path);
  const PathType type = location.type();
  if (type == PathType::folder || path.ends_with('/'))
    fail_at(ErrorKind::usage, "a report is written to a file, and this is a folder", path);
  if (type != PathType::file) return {};
  const SourcePtr file = location.open();
  return read_string(*file, 0, std::min<std::uint64_t>(size, file->size()));
}

}  // namespace ckpt
