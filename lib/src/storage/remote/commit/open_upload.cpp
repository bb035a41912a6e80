#include "storage/remote/commit/open_upload.h"

#include "base/bytes.h"
#include "base/entropy.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "storage/remote/commit/records.h"

namespace ckpt {
namespace {

constexpr std::string_view kNotes = "uploads/";
// Then come the key and the upload's id. Fields end with NUL, as in a journal.
constexpr std::string_view kNoteMagic = "ckpt-upload 1";

}  // namespace

OpenUpload::OpenUpload(Home home, const std::string& writer, const std::string& key,
                       std::size_t parts)
    : home_(std::move(home)),
      upload_(home_.bucket->begin_upload(key, writer)),
      note_key_(
          home_.key_of(fmt::format("{}/{}{:016x}", staging_name(writer), kNotes, random_number()))),
      parts_(parts) {
  try {
    write_note_if_due();
  } catch (...) {
    end();
    throw;
  }
}

OpenUpload::~OpenUpload() {
  end();
}

void OpenUpload::end() noexcept {
  as_far_as_possible([&] {
    if (!is_complete_) home_.bucket->abort(upload_);
    home_.bucket->remove({&note_key_, 1});
  });
}

// Again each hour, so that a slow upload is not taken for an abandoned one.
void OpenUpload::write_note_if_due() {
  const std::lock_guard lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  if (noted_ && now - *noted_ < std::chrono::hours(1)) return;
  const std::string note =
      fmt::format("{1}{0}{2}{0}{3}{0}", '\0', kNoteMagic, upload_.key, upload_.id);
  home_.bucket->put(note_key_, bytes_of(note), upload_.writer, {});
  noted_ = now;
}

void OpenUpload::write_part(std::size_t index, std::span<const std::byte> bytes) {
  write_note_if_due();
  parts_.at(index) = home_.bucket->upload_part(upload_, static_cast<unsigned>(index + 1), bytes);
}

void OpenUpload::copy_part(std::size_t index, const ObjectRange& from) {
  write_note_if_due();
  parts_.at(index) = home_.bucket->copy_part(upload_, static_cast<unsigned>(index + 1), from);
}

bool OpenUpload::complete(const Condition& condition) {
  return is_complete_ = home_.bucket->complete(upload_, parts_, condition).has_value();
}

bool OpenUpload::is_note(std::string_view key_in_staging) {
  return key_in_staging.starts_with(kNotes);
}

void OpenUpload::abort_noted(const Home& home, const std::string& note_key) {
  const std::optional<SmallObject> note = home.bucket->get(note_key, 64 * kKiB);
  if (!note) return;
  const auto fields = split(note->bytes, '\0');
  if (fields.size() == 4 && fields[0] == kNoteMagic && fields[1].starts_with(home.prefix))
    home.bucket->abort({std::string(fields[1]), std::string(fields[2]), {}});
}

}  // namespace ckpt
