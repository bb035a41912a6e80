#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "storage/journal_record.h"
#include "storage/remote/bucket.h"

// The hidden objects by which a folder in a bucket is changed. `home` is that folder's prefix.
//
// - `.ckpt-tmp-WRITER/new/` holds staged files, and `…/uploads/` a note of each open upload.
// - `.ckpt-journal` commits staged files. Its last install is a file, which is moved last and whose
//   staged copy is removed first; a journal without that copy is spent.
// - `.ckpt-claim` is a journal of entries that are being uploaded under their own names. They
//   do not count until its last install is there.
// - `.ckpt-lock` is the lease of whoever writes or acts on one of those two.

namespace ckpt {

constexpr std::string_view kClaimName = ".ckpt-claim";
constexpr std::string_view kLeaseName = ".ckpt-lock";

std::string staging_name(std::string_view writer);
std::string writer_of_staging(std::string_view staging);
/// Where the files of that staging folder are.
std::string staged_prefix(const std::string& home, const std::string& staging);

/// A journal or a claim. Unset if there is none.
std::optional<JournalRecord> load_record(const Bucket& bucket, const std::string& key);
/// False if there is one already.
bool create_record(const Bucket& bucket, const std::string& key, const JournalRecord& record);

}  // namespace ckpt
