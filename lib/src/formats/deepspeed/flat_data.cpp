#include "formats/deepspeed/flat_data.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "model/derived_source.h"
#include "model/expect.h"
#include "model/outsized.h"
#include "sources/basic.h"
#include "sources/concat.h"
#include "storage/remote/reading/foretelling.h"

namespace ckpt::deepspeed {
namespace {

/// The same range of each part in turn, cut to a size. The parameters of a group share the list of
/// parts, so that the number of ranks adds nothing to their memory.
class Stripes final : public DerivedSource, public Foretelling {
 public:
  Stripes(std::shared_ptr<const std::vector<SourcePtr>> parts, std::uint64_t start,
          std::uint64_t width, std::uint64_t size)
      : parts_(std::move(parts)), start_(start), width_(width), size_(size) {}

  std::uint64_t size() const override { return size_; }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    for_each_stripe({offset, offset + out.size()}, [&](const Source& part, ByteRange range) {
      part.read(range.begin, out.first(range.size()));
      out = out.subspan(range.size());
    });
  }

  void foretell(ByteRange range, RemoteRanges& ranges) const override {
    for_each_stripe(range,
                    [&](const Source& part, ByteRange own) { ckpt::foretell(part, own, ranges); });
  }

  Inputs inputs() const override {
    Inputs all;
    for_each_stripe({0, size_}, [&](const Source& part, ByteRange) { all.push_back(&part); });
    return all;
  }

 private:
  template <class Visit>
  void for_each_stripe(ByteRange range, Visit&& visit) const {
    for (std::uint64_t at = range.begin; at < range.end;) {
      const std::uint64_t inside = at % width_;
      const std::uint64_t count = std::min(width_ - inside, range.end - at);
      visit(*(*parts_)[at / width_], ByteRange{start_ + inside, start_ + inside + count});
      at += count;
    }
  }

  std::shared_ptr<const std::vector<SourcePtr>> parts_;
  std::uint64_t start_;
  std::uint64_t width_;
  std::uint64_t size_;
};

void add_weight(Weights& weights, const Parameter& parameter, DType dtype, SourcePtr bytes) {
  if (!weights.emplace(parameter.name, make_tensor(dtype, parameter.shape, std::move(bytes)))
           .second)
    fail_damaged("the parameter {} is listed twice", quote(parameter.name));
}

}  // namespace

Parameters parameters_in(const Graph& graph, Value shapes, std::string_view what) {
  Parameters parameters;
  graph.for_each_entry(expect_dict(graph, shapes, what), [&](Value name, Value shape) {
    parameters.push_back({std::string(expect_string(graph, name, "a parameter's name")),
                          expect_shape(graph, shape, "a parameter's shape")});
  });
  return parameters;
}

std::vector<FlatParts> FlatParts::several(std::size_t count, std::size_t ranks) {
  constexpr std::size_t kMostParts = 16'000'000;
  if (count > kMostParts / ranks)
    fail(ErrorKind::limit, "its ranks have more than {} flat parts in all", kMostParts);
  std::vector<FlatParts> all(count);
  for (FlatParts& each : all) each.parts_ = std::make_shared<std::vector<SourcePtr>>(ranks);
  return all;
}

void FlatParts::set(std::size_t rank, const Graph& graph, Value tensor, std::string_view what) {
  if (!graph.is(tensor, Kind::tensor)) fail_damaged("{} is missing, or is not a tensor", what);
  const TensorNode& node = graph.tensor(tensor);
  if (node.layout != Layout::dense || bit_width(node.view.dtype) < 8)
    fail_unsupported("{} is not a plain dense tensor", what);
  require_readable(node);
  if (rank == 0) dtype_ = node.view.dtype;
  if (node.view.dtype != dtype_)
    fail_damaged("{} is {} here, but {} on rank 0", what, to_string(node.view.dtype),
                 to_string(dtype_));
  parts_->at(rank) = dense_bytes(node.view);
}

std::uint64_t FlatParts::length_of(std::size_t rank) const {
  return (*parts_)[rank]->size() / item_size(dtype_);
}

void FlatParts::cut_in_sequence(const Parameters& parameters, const Shape& gaps,
                                Weights& weights) const {
  const std::size_t ranks = parts_->size();
  std::vector<std::uint64_t> starts = {0};
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    // Only padding is taken off, so all that follow a short part are empty.
    const bool fits = rank == 0 || length_of(rank - 1) == length_of(0)
                          ? length_of(rank) <= length_of(0)
                          : length_of(rank) == 0;
    if (!fits) {
      fail_damaged(
          "the ranks' master weights do not fit together: rank {} has {}, and rank {} has {}",
          rank - 1, count_of(length_of(rank - 1), "element"), rank, length_of(rank));
    }
    starts.push_back(starts.back() + length_of(rank));
  }
  const std::uint64_t total = starts.back();
  const std::size_t width = item_size(dtype_);
  std::uint64_t at = 0;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const std::uint64_t end = at + element_count(parameters[i].shape);
    if (end > total) {
      fail_damaged("the ranks' master weights end at element {}, before the parameter {} does",
                   total, quote(parameters[i].name));
    }
    std::vector<Tensor> pieces;
    while (at < end) {
      const auto rank =
          static_cast<std::size_t>(std::ranges::upper_bound(starts, at) - starts.begin()) - 1;
      const std::uint64_t count = std::min(end, starts[rank + 1]) - at;
      pieces.push_back(
          make_tensor(dtype_, {static_cast<std::int64_t>(count)},
                      slice((*parts_)[rank], (at - starts[rank]) * width, count * width)));
      at += count;
    }
    add_weight(weights, parameters[i], dtype_,
               pieces.empty() ? memory_source({}) : concatenate(pieces, 0).storage);
    if (!gaps.empty()) at += element_count({gaps[i]});
  }
  if (total >= at + 2 * ranks) {
    fail_damaged("the ranks' master weights have {} elements in a group whose parameters have {}",
                 total, at);
  }
}

void FlatParts::cut_in_stripes(std::span<const Parameter>& rest, Weights& weights) const {
  const std::uint64_t length = length_of(0);
  for (std::size_t rank = 1; rank < parts_->size(); ++rank) {
    if (length_of(rank) != length) {
      fail_damaged("the ranks' parts do not fit together: rank 0 has {}, and rank {} has {}",
                   count_of(length, "element"), rank, length_of(rank));
    }
  }
  const std::size_t width = item_size(dtype_);
  std::uint64_t at = 0;
  for (; !rest.empty(); rest = rest.subspan(1)) {
    const std::uint64_t count = element_count(rest[0].shape);
    const std::uint64_t share = divide_up(count, parts_->size());
    if (share > length - at) break;
    add_weight(weights, rest[0], dtype_,
               std::make_shared<Stripes>(parts_, at * width, share * width, count * width));
    at += share;
  }
  if (at != length) {
    fail_damaged("each rank's part has {}, but the shapes of its parameters account for {}",
                 count_of(length, "element"), at);
  }
}

}  // namespace ckpt::deepspeed
