#include "sources/remote/located_later.h"

#include <atomic>

#include "storage/file_place.h"
#include "storage/remote/reading/foretelling.h"

namespace ckpt {
namespace {

class LocatedLater final : public PlacedSource, public Foretelling {
 public:
  LocatedLater(SourcePtr file, LikelyPlace place,
               std::function<std::uint64_t(const Source&)> locate)
      : file_(std::move(file)), likely_(place), locate_(std::move(locate)) {}

  std::uint64_t size() const override { return likely_.size; }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    // Another worker is usually fetching the header, so this one need not be idle meanwhile.
    const bool guesses = start_ == kUnknown && offset > 0;
    if (guesses) file_->read(likely_.data + offset, out);
    if (start_ == kUnknown) start_ = locate_(*file_);
    if (!guesses || start_ != likely_.data) file_->read(start_ + offset, out);
  }

  void foretell(ByteRange range, RemoteRanges& ranges) const override {
    const bool is_known = start_ != kUnknown;
    const std::uint64_t start = is_known ? start_.load() : likely_.data;
    const bool with_header = !is_known && range.begin == 0;
    ckpt::foretell(*file_, {with_header ? likely_.header : start + range.begin, start + range.end},
                   ranges);
  }

  std::optional<Origin> origin(Certainty certainty) const override {
    // Even once the place is known: ranks that have read different members must pad alike.
    if (certainty == Certainty::likely) return origin_of(*file_, likely_.data, certainty);
    if (start_ == kUnknown) start_ = locate_(*file_);
    return origin_of(*file_, start_, certainty);
  }

  Inputs inputs() const override { return {file_.get()}; }

 private:
  static constexpr std::uint64_t kUnknown = ~std::uint64_t{0};

  SourcePtr file_;
  LikelyPlace likely_;
  std::function<std::uint64_t(const Source&)> locate_;
  mutable std::atomic<std::uint64_t> start_ = kUnknown;
};

}  // namespace

SourcePtr located_later(SourcePtr file, LikelyPlace place,
                        std::function<std::uint64_t(const Source&)> locate) {
  return std::make_shared<LocatedLater>(std::move(file), place, std::move(locate));
}

}  // namespace ckpt
