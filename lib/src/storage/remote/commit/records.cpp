#include "storage/remote/commit/records.h"

#include "base/bytes.h"
#include "base/error.h"
#include "base/limits.h"

namespace ckpt {

std::string staging_name(std::string_view writer) {
  return std::string(kStagingPrefix).append(writer);
}

std::string writer_of_staging(std::string_view staging) {
  return std::string(staging.substr(kStagingPrefix.size()));
}

std::string staged_prefix(const std::string& home, const std::string& staging) {
  return home + staging + "/new/";
}

std::optional<JournalRecord> load_record(const Bucket& bucket, const std::string& key) {
  const std::optional<SmallObject> object = bucket.get(key, limits::kTextFileBytes);
  if (!object) return std::nullopt;
  return in_file(bucket.url_of(key), [&] {
    JournalRecord record = JournalRecord::parse(object->bytes);
    if (record.installs.empty()) fail_damaged("the journal of an interrupted save is incomplete");
    return record;
  });
}

bool create_record(const Bucket& bucket, const std::string& key, const JournalRecord& record) {
  const std::string text = record.serialize();
  // A bucket allows names that a journal does not, and one that cannot be read would block the
  // folder.
  in_user_file(bucket.url_of(key), [&] { JournalRecord::parse(text); });
  return bucket.put(key, bytes_of(text), writer_of_staging(record.staging), Condition::absent())
      .has_value();
}

}  // namespace ckpt
