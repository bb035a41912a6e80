#include "support/memory_bucket.h"

#include <cstring>

#include "base/bytes.h"
#include "base/crc32.h"
#include "base/error.h"
#include "runtime/job.h"
#include "storage/local/read_watch.h"
#include "storage/path.h"
#include "storage/remote/remote_folder.h"

namespace ckpt::test {
namespace {

std::string text_of_bytes(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

std::unique_lock<std::mutex> MemoryBucket::request(std::string_view name,
                                                   const std::string& key) const {
  throw_if_job_cancelled();
  if (hook_) hook_(name, key);
  return std::unique_lock(mutex_);
}

std::map<std::string, MemoryBucket::Object> MemoryBucket::objects() const {
  const std::lock_guard lock(mutex_);
  return {objects_.begin(), objects_.end()};
}

void MemoryBucket::set(const std::string& key, std::string bytes) {
  const std::lock_guard lock(mutex_);
  store(key, {std::move(bytes)}, {});
}

void MemoryBucket::erase(const std::string& key) {
  const std::lock_guard lock(mutex_);
  objects_.erase(key);
}

std::size_t MemoryBucket::open_uploads() const {
  const std::lock_guard lock(mutex_);
  return uploads_.size();
}

void MemoryBucket::pass_time(std::chrono::seconds time) {
  const std::lock_guard lock(mutex_);
  for (auto& [key, object] : objects_) object.age += time;
}

std::string MemoryBucket::url_of(const std::string& key) const {
  return key.empty() ? kUrl : fmt::format("{}/{}", kUrl, key);
}

ObjectStatus MemoryBucket::status_of(const std::string& key) const {
  const Stored& object = objects_.at(key);
  return {{key, object.bytes.size(), object.version, now_ - object.age}, object.writer, object.age};
}

const std::string& MemoryBucket::pinned(const ObjectInfo& object) const {
  const auto found = objects_.find(object.key);
  if (found == objects_.end() || found->second.version != object.version)
    fail_changed(url_of(object.key));
  return found->second.bytes;
}

std::map<unsigned, std::string>& MemoryBucket::parts_of(const Upload& upload) const {
  const auto found = uploads_.find(upload.key + upload.id);
  if (found == uploads_.end()) fail(ErrorKind::io, "there is no such upload");
  return found->second;
}

std::optional<std::string> MemoryBucket::store(const std::string& key, Object object,
                                               const Condition& condition) const {
  const auto old = objects_.find(key);
  if (old != objects_.end() &&
      (condition.kind == Condition::Kind::absent ||
       (condition.kind == Condition::Kind::version && old->second.version != condition.version)))
    return std::nullopt;
  const std::string version = fmt::format("\"{:08x}\"", crc32_of(bytes_of(object.bytes)));
  objects_[key] = {std::move(object), version};
  return version;
}

std::optional<ListPage> MemoryBucket::list(const std::string& prefix, ListDepth depth,
                                           const std::string& page) const {
  const auto lock = request("list", prefix);
  if (!prefix.starts_with(listable_)) return std::nullopt;
  ListPage listed;
  for (auto each = objects_.lower_bound(page.empty() ? prefix : page);
       each != objects_.end() && each->first.starts_with(prefix); ++each) {
    const std::string& key = each->first;
    const std::size_t slash = depth == ListDepth::level ? key.find('/', prefix.size()) : key.npos;
    if (slash != key.npos && !listed.folders.empty() && key.starts_with(listed.folders.back()))
      continue;
    if (listed.objects.size() + listed.folders.size() == page_size_) {
      listed.next = key;
      break;
    }
    if (slash != key.npos) {
      listed.folders.push_back(key.substr(0, slash + 1));
    } else if (!key.ends_with('/')) {
      listed.objects.push_back(status_of(key).info);
    }
  }
  return listed;
}

FirstRead MemoryBucket::first_read(const std::string& key, std::size_t head_size) const {
  const auto lock = request("read", key);
  if (objects_.contains(key))
    return {FirstRead::Outcome::found, status_of(key).info,
            objects_[key].bytes.substr(0, head_size)};
  if (key.starts_with(listable_)) return {};
  return {.outcome = FirstRead::Outcome::refused, .refusal = "access is denied"};
}

void MemoryBucket::read(const ObjectInfo& object, std::uint64_t offset,
                        std::span<std::byte> out) const {
  const auto lock = request("read", object.key);
  pinned(object).copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
}

std::optional<ObjectStatus> MemoryBucket::status(const std::string& key) const {
  const auto lock = request("status", key);
  return objects_.contains(key) ? std::optional(status_of(key)) : std::nullopt;
}

std::optional<SmallObject> MemoryBucket::get(const std::string& key, std::uint64_t limit) const {
  const auto lock = request("get", key);
  if (!objects_.contains(key)) return std::nullopt;
  if (objects_[key].bytes.size() > limit) fail(ErrorKind::limit, "the object is too large");
  return SmallObject{status_of(key), objects_[key].bytes};
}

std::optional<std::string> MemoryBucket::put(const std::string& key,
                                             std::span<const std::byte> bytes,
                                             const std::string& writer,
                                             const Condition& condition) const {
  const auto lock = request("put", key);
  return store(key, {text_of_bytes(bytes), writer}, condition);
}

Upload MemoryBucket::begin_upload(const std::string& key, const std::string& writer) const {
  const auto lock = request("begin", key);
  Upload upload{key, fmt::format("#{}", ++uploads_begun_), writer};
  uploads_[key + upload.id];
  return upload;
}

UploadedPart MemoryBucket::upload_part(const Upload& upload, unsigned number,
                                       std::span<const std::byte> bytes) const {
  const auto lock = request("part", upload.key);
  parts_of(upload)[number] = text_of_bytes(bytes);
  return {std::to_string(number), {}};
}

UploadedPart MemoryBucket::copy_part(const Upload& upload, unsigned number, const ObjectInfo& from,
                                     std::uint64_t offset, std::uint64_t size) const {
  const auto lock = request("copy", upload.key);
  std::string bytes = pinned(from).substr(offset, size);
  parts_of(upload)[number] = std::move(bytes);
  return {std::to_string(number), {}};
}

std::optional<std::string> MemoryBucket::complete(const Upload& upload,
                                                  const std::vector<UploadedPart>& parts,
                                                  const Condition& condition) const {
  const auto lock = request("complete", upload.key);
  std::string bytes;
  for (unsigned number = 1; number <= parts.size(); ++number) {
    const std::string& part = parts_of(upload)[number];
    if (parts[number - 1].etag != std::to_string(number) ||
        (number < parts.size() && part.size() < kSmallestPart))
      fail(ErrorKind::io, "a part is missing or too small");
    bytes += part;
  }
  auto version = store(upload.key, {std::move(bytes), upload.writer}, condition);
  if (version) uploads_.erase(upload.key + upload.id);
  return version;
}

void MemoryBucket::abort(const Upload& upload) const {
  const auto lock = request("abort", upload.key);
  uploads_.erase(upload.key + upload.id);
}

void MemoryBucket::remove(std::span<const std::string> keys) const {
  const auto lock = request("remove", keys.front());
  for (const std::string& key : keys) objects_.erase(key);
}

ScratchBucket::ScratchBucket()
    : scheme_({"bucket://", [bucket = bucket_](const std::string& path) {
                 const std::string plain = without_trailing_slashes(path);
                 const std::size_t start =
                     std::min(plain.size(), std::strlen(MemoryBucket::kUrl) + 1);
                 return remote_folder({bucket, plain.substr(start)}, path);
               }}) {}

}  // namespace ckpt::test
