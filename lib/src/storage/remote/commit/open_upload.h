#pragma once

#include <mutex>

#include "storage/remote/commit/objects.h"

namespace ckpt {

/// A multipart upload, which is aborted unless it is completed. A note in the writer's staging
/// folder names it, since a store cannot say whose its open uploads are.
class OpenUpload {
 public:
  OpenUpload(Home home, const std::string& writer, const std::string& key, std::size_t parts);
  OpenUpload(const OpenUpload&) = delete;
  OpenUpload& operator=(const OpenUpload&) = delete;
  ~OpenUpload();

  // From any thread. Parts count from 0.
  void write_part(std::size_t index, std::span<const std::byte> bytes);
  void copy_part(std::size_t index, const ObjectRange& from);

  /// False if the condition does not hold.
  bool complete(const Condition& condition);

  static bool is_note(std::string_view key_in_staging);
  /// Aborts the upload of a note that another process left.
  static void abort_noted(const Home& home, const std::string& note_key);

 private:
  void write_note_if_due();
  void end() noexcept;

  Home home_;
  Upload upload_;
  std::string note_key_;
  std::vector<UploadedPart> parts_;
  std::mutex mutex_;
  std::optional<std::chrono::steady_clock::time_point> noted_;
  bool is_complete_ = false;
};

}  // namespace ckpt
