#pragma once

#include "ckpt/run.h"
#include "save/save.h"

namespace ckpt {

/// The entry of a run folder that a commit makes. `options.format` must be set.
std::string name_in_run(const RunCommit& commit, const SaveOptions& options);

using WriteToRun = std::function<SaveReport(const std::string& path, const SaveOptions& options,
                                            const BeforeCommit& before_commit)>;

/// `Run::save`, where `write` saves the checkpoint itself.
SaveReport commit_to_run(const std::string& folder, const RunCommit& commit,
                         const SaveOptions& options, const Runtime& runtime,
                         const WriteToRun& write);

}  // namespace ckpt
