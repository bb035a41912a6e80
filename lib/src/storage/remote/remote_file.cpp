#include "storage/remote/remote_file.h"

#include "storage/file_place.h"
#include "storage/remote/reading/object_cache.h"
#include "storage/remote/reading/read_plan.h"

namespace ckpt {
namespace {

class RemoteFile final : public WholeFile, public Foretelling {
 public:
  explicit RemoteFile(std::shared_ptr<CachedObject> object) : object_(std::move(object)) {}

  std::uint64_t size() const override { return object_->size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    ReadPlan::read(*object_, offset, out);
  }

  void foretell(ByteRange range, RemoteRanges& ranges) const override {
    ranges.push_back({object_.get(), range});
  }
  const CachedObject* object() const override { return object_.get(); }

 private:
  std::shared_ptr<CachedObject> object_;
};

}  // namespace

SourcePtr open_object(StorePtr store, ObjectInfo object, std::string_view head) {
  return std::make_shared<RemoteFile>(
      CachedObject::open(std::move(store), std::move(object), head));
}

}  // namespace ckpt
