#include "sources/remote/remote_view.h"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "model/tensor.h"
#include "sources/element_source.h"
#include "sources/gather.h"
#include "storage/local/temporary_file.h"
#include "storage/remote/reading/read_plan.h"

namespace ckpt {
namespace {

// A view may jump about within this many bytes, which the cache holds for it.
constexpr std::uint64_t kCachedDisorder = 256 * kKiB;

/// A view as rows that follow each other in the storage. Within a row it may jump about.
class OrderedRows {
 public:
  explicit OrderedRows(const Tensor& tensor)
      : item_size_(item_size(tensor.dtype)),
        first_byte_(static_cast<std::uint64_t>(tensor.offset) * item_size_) {
    std::uint64_t count = 1;
    std::uint64_t span = row_bytes_ = item_size_;
    bool dense = true;
    for (std::size_t i = tensor.shape.size(); i-- > 0;) {
      const auto extent = static_cast<std::uint64_t>(tensor.shape[i]);
      if (extent == 1) continue;
      const std::uint64_t stride = static_cast<std::uint64_t>(tensor.strides[i]) * item_size_;
      const bool goes_back = stride < span;
      dense = goes_back || (dense && stride - span <= kRequestCostBytes);
      levels_.insert(levels_.begin(), {stride, count, dense});
      span += (extent - 1) * stride;
      count *= extent;
      if (!goes_back) continue;
      levels_.clear();
      row_bytes_ = span;
    }
    all_ = {first_byte_, first_byte_ + span};
  }

  std::uint64_t row_bytes() const { return row_bytes_; }
  /// Of the storage, from the view's first to its last.
  ByteRange all() const { return all_; }

  void foretell(const Source& storage, ByteRange range, RemoteRanges& ranges) const {
    add(storage, levels_, first_byte_, range.begin / item_size_, (range.end - 1) / item_size_,
        ranges);
  }

 private:
  struct Level {
    std::uint64_t stride;    // In bytes.
    std::uint64_t elements;  // For each step along it.
    bool dense;              // No gap in it is worth a request.
  };

  static std::uint64_t row_of(std::span<const Level> levels, std::uint64_t element) {
    std::uint64_t offset = 0;
    for (const Level& level : levels) {
      offset += element / level.elements * level.stride;
      element %= level.elements;
    }
    return offset;
  }

  void add(const Source& storage, std::span<const Level> levels, std::uint64_t base,
           std::uint64_t first, std::uint64_t last, RemoteRanges& ranges) const {
    if (levels.empty() || levels[0].dense) {
      return ckpt::foretell(
          storage, {base + row_of(levels, first), base + row_of(levels, last) + row_bytes_},
          ranges);
    }
    const std::uint64_t each = levels[0].elements;
    for (std::uint64_t step = first / each; step <= last / each; ++step) {
      add(storage, levels.subspan(1), base + step * levels[0].stride,
          std::max(first, step * each) - step * each, std::min(last - step * each, each - 1),
          ranges);
    }
  }

  std::size_t item_size_;
  std::uint64_t first_byte_;
  std::uint64_t row_bytes_ = 0;
  ByteRange all_;
  std::vector<Level> levels_;
};

/// A range of a remote storage, in a temporary file.
class Download final : public Source {
 public:
  Download(SourcePtr storage, ByteRange range)
      : storage_(std::move(storage)),
        range_(range),
        parts_(divide_up(range.size(), kPart)),
        file_(make_temporary_file()) {}

  std::uint64_t size() const override { return range_.size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    file_.read_at(out, offset);
  }

  /// All threads that come share the work.
  void complete() {
    std::unique_lock lock(mutex_);
    while (next_part_ < parts_ && !failure_) {
      const std::uint64_t begin = next_part_++ * kPart;
      lock.unlock();
      std::exception_ptr failure;
      try {
        copy({begin, std::min(begin + kPart, size())});
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      if (failure) failure_ = failure;
      ++ended_;
      changed_.notify_all();
    }
    changed_.wait(lock, [&] { return ended_ == parts_ || failure_; });
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  static constexpr std::uint64_t kPart = 4 * kMiB;

  void copy(ByteRange part) const {
    const ReadPlan plan(*storage_, {range_.begin + part.begin, range_.begin + part.end});
    const auto scratch = make_scratch(kScratchBytes);
    for (std::uint64_t at = part.begin; at < part.end; at += kScratchBytes) {
      const std::span<std::byte> data(scratch.get(),
                                      std::min<std::uint64_t>(kScratchBytes, part.end - at));
      storage_->read(range_.begin + at, data);
      file_.write_at(data, at);
    }
  }

  SourcePtr storage_;
  ByteRange range_;
  std::uint64_t parts_;
  Descriptor file_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t next_part_ = 0;
  std::uint64_t ended_ = 0;
  std::exception_ptr failure_;
};

/// Slices are read as they come. Each block of a large transposed view would need all of its
/// storage, so that is downloaded once.
class RemoteView final : public ElementSource, public Foretelling {
 public:
  explicit RemoteView(const Tensor& tensor)
      : ElementSource(element_count(tensor.shape), item_size(tensor.dtype)),
        tensor_(tensor),
        rows_(tensor),
        view_(tensor) {}

  Inputs inputs() const override { return {tensor_.storage.get()}; }

  void foretell(ByteRange range, RemoteRanges& ranges) const override {
    if (!needs_download()) rows_.foretell(*tensor_.storage, range, ranges);
  }

 private:
  struct LocalView {
    std::shared_ptr<Download> download;
    SourcePtr bytes;
  };

  bool needs_download() const { return rows_.row_bytes() > kCachedDisorder; }

  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    const std::size_t width = element_size();
    const LocalView local = needs_download() ? claim(count) : LocalView{};
    if (local.download) {
      try {
        local.download->complete();
      } catch (...) {
        // The next job may have better luck.
        const std::lock_guard lock(mutex_);
        local_ = {};
        served_ = 0;
        throw;
      }
      return local.bytes->read(first * width, {out, count * width});
    }
    // In steps, since a gather may pass over its range more than once.
    const std::size_t step = needs_download() ? count : kCachedDisorder / width;
    for (std::size_t done = 0; done < count; done += step)
      view_.read({first + done, first + std::min(done + step, count)}, out + done * width);
  }

  // The file goes once all of the view has been read, so that a model's worth never piles up.
  LocalView claim(std::size_t count) const {
    constexpr std::uint64_t kGlance = 64;
    const std::lock_guard lock(mutex_);
    served_ += count * element_size();
    if (!local_.download && may_download_ && served_ > kGlance * element_size()) start_download();
    if (served_ < size()) return local_;
    served_ = 0;
    return std::exchange(local_, {});
  }

  void start_download() const {
    try {
      const auto download = std::make_shared<Download>(tensor_.storage, rows_.all());
      local_ = {download,
                dense_bytes({tensor_.dtype, tensor_.shape, tensor_.strides, 0, download})};
    } catch (const Error&) {
      may_download_ = false;  // With no folder for temporary files it is only slower.
    }
  }

  Tensor tensor_;
  OrderedRows rows_;
  Gather view_;
  mutable std::mutex mutex_;
  mutable bool may_download_ = true;
  mutable LocalView local_;
  mutable std::uint64_t served_ = 0;
};

}  // namespace

SourcePtr dense_bytes_of_remote_view(const Tensor& tensor) {
  return std::make_shared<RemoteView>(tensor);
}

}  // namespace ckpt
