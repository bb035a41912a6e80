#include "sources/basic.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/limits.h"
#include "engine/output_plan.h"
#include "model/derived_source.h"
#include "model/tensor.h"
#include "storage/file_place.h"
#include "storage/remote/reading/foretelling.h"

namespace ckpt {
namespace {

class MemorySource final : public Source {
 public:
  explicit MemorySource(std::string bytes) : bytes_(std::move(bytes)) {}
  std::uint64_t size() const override { return bytes_.size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    std::copy_n(bytes_of(bytes_).data() + offset, out.size(), out.data());
  }

 private:
  std::string bytes_;
};

class Slice final : public PlacedSource, public Foretelling {
 public:
  Slice(SourcePtr whole, std::uint64_t offset, std::uint64_t size)
      : whole_(std::move(whole)), offset_(offset), size_(size) {}
  std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    whole_->read(offset_ + offset, out);
  }
  std::optional<Origin> origin(Certainty certainty) const override {
    return origin_of(*whole_, offset_, certainty);
  }
  void note_seen(std::uint64_t offset, std::span<const std::byte> data) const override {
    ckpt::note_seen(*whole_, offset_ + offset, data);
  }

  void foretell(ByteRange range, RemoteRanges& ranges) const override {
    ckpt::foretell(*whole_, {offset_ + range.begin, offset_ + range.end}, ranges);
  }

  Inputs inputs() const override { return {whole_.get()}; }

 private:
  SourcePtr whole_;
  std::uint64_t offset_;
  std::uint64_t size_;
};

class Joined final : public DerivedSource, public Foretelling {
 public:
  explicit Joined(std::vector<SourcePtr> parts) {
    for (SourcePtr& part : parts) content_.append(std::move(part));
  }
  std::uint64_t size() const override { return content_.size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    content_.read(offset, out);
  }

  void foretell(ByteRange range, RemoteRanges& ranges) const override {
    std::uint64_t at = 0;
    for (const Source* part : content_.sources()) {
      if (at >= range.end) break;
      ckpt::foretell(*part, {range.begin - std::min(range.begin, at), range.end - at}, ranges);
      at += part->size();
    }
  }

  Inputs inputs() const override { return content_.sources(); }

 private:
  PlannedBytes content_;
};

}  // namespace

SourcePtr memory_source(std::string bytes) {
  return std::make_shared<MemorySource>(std::move(bytes));
}

SourcePtr slice(SourcePtr whole, std::uint64_t offset, std::uint64_t size) {
  check_range(*whole, offset, size);
  if (size == whole->size()) return whole;
  return std::make_shared<Slice>(std::move(whole), offset, size);
}

bool same_bytes(const Source& first, const Source& second) {
  if (first.size() != second.size()) return false;
  for (std::uint64_t at = 0; at < first.size(); at += kMiB) {
    const std::uint64_t count = std::min(kMiB, first.size() - at);
    if (read_string(first, at, count) != read_string(second, at, count)) return false;
  }
  return true;
}

bool have_same_data(const Tensor& a, const Tensor& b) {
  return a.dtype == b.dtype && a.shape == b.shape &&
         (view_key(a) == view_key(b) || same_bytes(*dense_bytes(a), *dense_bytes(b)));
}

SourcePtr joined(std::vector<SourcePtr> parts) {
  return std::make_shared<Joined>(std::move(parts));
}

}  // namespace ckpt
