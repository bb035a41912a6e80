#include "storage/remote/remote_file.h"

namespace ckpt {
namespace {

class RemoteFile final : public Source {
 public:
  RemoteFile(StorePtr store, ObjectInfo object)
      : store_(std::move(store)), object_(std::move(object)) {}

  std::uint64_t size() const override { return object_.size; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    if (!out.empty()) store_->read(object_, offset, out);
  }

 private:
  StorePtr store_;
  ObjectInfo object_;
};

}  // namespace

SourcePtr open_object(StorePtr store, ObjectInfo object, std::string /*head*/) {
  return std::make_shared<RemoteFile>(std::move(store), std::move(object));
}

}  // namespace ckpt
