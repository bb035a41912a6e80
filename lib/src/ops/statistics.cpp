#include <algorithm>
#include <cmath>

#include "ckpt/inspect.h"
#include "kernels/measure.h"
#include "model/contents.h"
#include "model/error.h"
#include "model/names.h"
#include "ops/chunks.h"
#include "ops/integrity.h"

namespace ckpt {
namespace {

/// Two passes over the data: the bins of a histogram are known only once its range is.
class Measurement {
 public:
  Measurement(std::vector<DenseTensor> tensors, const Runtime& runtime)
      : tensors_(std::move(tensors)),
        runtime_(runtime),
        chunks_(runtime, 1),
        moments_(tensors_.size()),
        histograms_(tensors_.size()) {
    for (const DenseTensor& tensor : tensors_) chunks_.add(tensor);
    Progress progress(runtime, "measuring", 2 * chunks_.total_bytes());
    pass<Moments>(
        progress,
        [&](std::size_t tensor, std::span<const std::byte> data) {
          return measure(tensors_[tensor].dtype, data);
        },
        [](Moments& total, const Moments& part) { total.merge(part); }, moments_);
    pass<Histogram>(
        progress,
        [&](std::size_t tensor, std::span<const std::byte> data) {
          return count_into_bins(tensors_[tensor].dtype, data, moments_[tensor].min,
                                 moments_[tensor].max);
        },
        [](Histogram& total, const Histogram& part) {
          std::transform(part.begin(), part.end(), total.begin(), total.begin(), std::plus());
        },
        histograms_);
  }

  Statistics result(std::size_t tensor) const {
    const Moments& moments = moments_[tensor];
    Statistics statistics{NAN,
                          NAN,
                          NAN,
                          NAN,
                          moments.nans,
                          moments.infinities,
                          {histograms_[tensor].begin(), histograms_[tensor].end()}};
    if (moments.count == 0) return statistics;
    statistics.min = moments.min;
    statistics.max = moments.max;
    statistics.mean = moments.mean;
    statistics.standard_deviation =
        std::sqrt(moments.squared_deviations / static_cast<double>(moments.count));
    return statistics;
  }

 private:
  template <class Result, class Measure, class Merge>
  void pass(Progress& progress, Measure&& measure_part, Merge&& merge,
            std::vector<Result>& totals) {
    parallel_fold<Result>(
        runtime_, chunks_.size(),
        [&](std::size_t task, unsigned worker) {
          const Chunk chunk = chunks_[task];
          Result result{};
          chunks_.for_each_part(chunk, [&](const Chunk& part) {
            const std::span<const std::byte> data =
                chunks_.read(tensors_[chunk.tensor], part, worker);
            // In equal pieces however it was read, so that rounding does not depend on threads.
            for (std::size_t at = 0; at < data.size(); at += kPiece)
              merge(result, measure_part(chunk.tensor,
                                         data.subspan(at, std::min(kPiece, data.size() - at))));
          });
          progress.advance(chunk.count * item_size(tensors_[chunk.tensor].dtype));
          return result;
        },
        [&](std::size_t task, const Result& result) {
          merge(totals[chunks_[task].tensor], result);
        });
  }

  static constexpr std::size_t kPiece = 65536;

  std::vector<DenseTensor> tensors_;
  const Runtime& runtime_;
  Chunks chunks_;
  std::vector<Moments> moments_;
  std::vector<Histogram> histograms_;
};

}  // namespace

std::vector<std::optional<Statistics>> statistics(const Checkpoint& checkpoint,
                                                  const Runtime& runtime) {
  const Contents& contents = contents_of(checkpoint);
  return in_file(contents.path, [&] {
    const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
    std::vector<DenseTensor> measurable;
    std::vector<std::size_t> positions;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const TensorNode& tensor = contents.graph.tensor(tensors[i].value);
      if (tensor.layout != Layout::dense || !is_numeric(tensor.view.dtype)) continue;
      measurable.emplace_back(tensor.view);
      positions.push_back(i);
    }
    const Measurement measurement(std::move(measurable), runtime);
    require_checksums(contents, runtime);
    std::vector<std::optional<Statistics>> results(tensors.size());
    for (std::size_t i = 0; i < positions.size(); ++i)
      results[positions[i]] = measurement.result(i);
    return results;
  });
}

}  // namespace ckpt
