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
  if (state_->hook) {
    ++state_->hooks_running;
    const auto leave = [](State* state) { --state->hooks_running; };
    const std::unique_ptr<State, decltype(leave)> running(state_.get(), leave);
    state_->hook(name, key);
  }
  return std::unique_lock(state_->mutex);
}

std::map<std::string, MemoryBucket::Object> MemoryBucket::objects() const {
  const std::lock_guard lock(state_->mutex);
  return {state_->objects.begin(), state_->objects.end()};
}

void MemoryBucket::set(const std::string& key, std::string bytes) {
  const std::lock_guard lock(state_->mutex);
  store(key, {std::move(bytes)}, {});
}

void MemoryBucket::erase(const std::string& key) {
  const std::lock_guard lock(state_->mutex);
  state_->objects.erase(key);
}

std::size_t MemoryBucket::open_uploads() const {
  const std::lock_guard lock(state_->mutex);
  return state_->uploads.size();
}

void MemoryBucket::pass_time(std::chrono::seconds time) {
  const std::lock_guard lock(state_->mutex);
  for (auto& [key, object] : state_->objects) object.age += time;
}

std::string MemoryBucket::url_of(const std::string& key) const {
  return key.empty() ? kUrl : fmt::format("{}/{}", kUrl, key);
}

ObjectStatus MemoryBucket::status_of(const std::string& key) const {
  const Stored& object = state_->objects.at(key);
  return {{key, object.bytes.size(), object.version, state_->now - object.age},
          object.writer,
          object.age};
}

const std::string& MemoryBucket::pinned(const ObjectInfo& object) const {
  const auto found = state_->objects.find(object.key);
  if (found == state_->objects.end() || found->second.version != object.version)
    fail_changed(url_of(object.key));
  return found->second.bytes;
}

std::map<unsigned, std::string>& MemoryBucket::parts_of(const Upload& upload) const {
  const auto found = state_->uploads.find(upload.key + upload.id);
  if (found == state_->uploads.end()) fail(ErrorKind::io, "there is no such upload");
  return found->second;
}

std::optional<std::string> MemoryBucket::store(const std::string& key, Object object,
                                               const Condition& condition) const {
  const auto old = state_->objects.find(key);
  if (old != state_->objects.end() &&
      (condition.kind == Condition::Kind::absent ||
       (condition.kind == Condition::Kind::version && old->second.version != condition.version)))
    return std::nullopt;
  std::string version = fmt::format("\"{:08x}\"", crc32_of(bytes_of(object.bytes)));
  state_->objects[key] = {std::move(object), version};
  return version;
}

std::optional<ListPage> MemoryBucket::list(const std::string& prefix, ListDepth depth,
                                           const std::string& page) const {
  const auto lock = request("list", prefix);
  if (!prefix.starts_with(state_->listable)) return std::nullopt;
  ListPage listed;
  for (auto each = state_->objects.lower_bound(page.empty() ? prefix : page);
       each != state_->objects.end() && each->first.starts_with(prefix); ++each) {
    const std::string& key = each->first;
    const std::size_t slash = depth == ListDepth::level ? key.find('/', prefix.size()) : key.npos;
    if (slash != key.npos && !listed.folders.empty() && key.starts_with(listed.folders.back()))
      continue;
    if (listed.objects.size() + listed.folders.size() == state_->page_size) {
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
  if (state_->objects.contains(key))
    return {FirstRead::Outcome::found, status_of(key).info,
            state_->objects[key].bytes.substr(0, head_size)};
  if (key.starts_with(state_->listable)) return {};
  return {.outcome = FirstRead::Outcome::refused, .refusal = "access is denied"};
}

void MemoryBucket::read(const ObjectInfo& object, std::uint64_t offset,
                        std::span<std::byte> out) const {
  const auto lock = request("read", object.key);
  pinned(object).copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
}

std::optional<ObjectStatus> MemoryBucket::status(const std::string& key) const {
  const auto lock = request("status", key);
  return state_->objects.contains(key) ? std::optional(status_of(key)) : std::nullopt;
}

std::optional<SmallObject> MemoryBucket::get(const std::string& key, std::uint64_t limit) const {
  const auto lock = request("get", key);
  if (!state_->objects.contains(key)) return std::nullopt;
  if (state_->objects[key].bytes.size() > limit) fail(ErrorKind::limit, "the object is too large");
  return SmallObject{status_of(key), state_->objects[key].bytes};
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
  Upload upload{key, fmt::format("#{}", ++state_->uploads_begun), writer};
  state_->uploads[key + upload.id];
  return upload;
}

UploadedPart MemoryBucket::upload_part(const Upload& upload, unsigned number,
                                       std::span<const std::byte> bytes) const {
  const auto lock = request("part", upload.key);
  parts_of(upload)[number] = text_of_bytes(bytes);
  return {std::to_string(number), {}};
}

UploadedPart MemoryBucket::copy_part(const Upload& upload, unsigned number,
                                     const ObjectRange& from) const {
  const auto lock = request("copy", upload.key);
  std::string bytes = pinned(from.object).substr(from.bytes.begin, from.bytes.size());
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
  if (version) state_->uploads.erase(upload.key + upload.id);
  return version;
}

void MemoryBucket::abort(const Upload& upload) const {
  const auto lock = request("abort", upload.key);
  state_->uploads.erase(upload.key + upload.id);
}

void MemoryBucket::remove(std::span<const std::string> keys) const {
  const auto lock = request("remove", keys.front());
  for (const std::string& key : keys) state_->objects.erase(key);
}

ScratchBucket::ScratchBucket()
    : scheme_({"bucket://", [bucket = bucket_, other = std::make_shared<MemoryBucket>(*bucket_)](
                                const std::string& path) {
                 const std::string plain = without_trailing_slashes(path);
                 const std::size_t start =
                     std::min(plain.size(), std::strlen(MemoryBucket::kUrl) + 1);
                 return remote_folder({bucket->is_in_hook() ? other : bucket, plain.substr(start)},
                                      path);
               }}) {}

}  // namespace ckpt::test
