#pragma once

#include <functional>
#include <string>

#include "ckpt/io.h"
#include "engine/output_plan.h"
#include "model/contents.h"
#include "storage/staging.h"

namespace ckpt {

struct Manifest;

/// An output that is complete and flushed, but does not have its name yet.
struct StagedOutput {
  const Contents& contents;  ///< What it holds, after the format's own changes.
  Staging& staging;
  const OutputFolder& folder;
  const PlannedFile& largest_file;
  std::string largest_file_committed;  ///< Where that will be.
  const std::vector<WrittenFile>& files;
  const Manifest* manifest = nullptr;  ///< Of the contents, if the save has made it already.
};

const PlannedFile& largest_of(const OutputPlan& plan);
std::vector<StagedFile> staged_files(const OutputPlan& plan);

using BeforeCommit = std::function<void(const StagedOutput&)>;

/// `save`, which calls `before_commit` last thing before the output takes its name.
SaveReport save_and_notify(const Checkpoint& checkpoint, const std::string& path,
                           const SaveOptions& options, const Runtime& runtime,
                           const BeforeCommit& before_commit);

}  // namespace ckpt
