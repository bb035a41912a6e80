#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "checkpoint/chunks.h"
#include "checkpoint/integrity.h"
#include "ckpt/inspect.h"
#include "kernels/measure.h"
#include "model/contents.h"
#include "model/names.h"
#include "runtime/job.h"
#include "sources/quantized/block_types.h"
#include "sources/queued.h"

namespace ckpt {
namespace {

struct Measured {
  Moments moments;
  Histogram histogram;

  Statistics result() const {
    Statistics statistics{NAN, NAN, NAN, NAN, moments.nans, moments.infinities, histogram.counts(),
                          NAN, NAN};
    if (moments.count == 0) return statistics;
    statistics.min = moments.min;
    statistics.max = moments.max;
    statistics.mean = moments.mean;
    statistics.standard_deviation =
        std::sqrt(moments.squared_deviations / static_cast<double>(moments.count));
    statistics.histogram_start = histogram.start();
    statistics.bin_width = moments.min < moments.max ? histogram.bin_width() : 0;
    return statistics;
  }
};

std::vector<Measured> measure_all(const std::vector<DenseTensor>& tensors, const Runtime& runtime) {
  const Chunks chunks(runtime, tensors);
  Progress progress(runtime, "measuring", chunks.total_bytes());
  const auto measure_chunk = [&](std::size_t task, unsigned worker) {
    const Chunk chunk = chunks[task];
    const DenseTensor& tensor = tensors[chunk.tensor];
    Measured measured;
    chunks.for_each_part(chunk, worker, tensor, [&](const Chunk&, std::span<const std::byte> data) {
      // In equal pieces however it was read, so that rounding does not depend on threads.
      constexpr std::size_t kPiece = 65536;
      for (std::size_t at = 0; at < data.size(); at += kPiece)
        measured.moments.merge(measure(tensor.dtype,
                                       data.subspan(at, std::min(kPiece, data.size() - at)),
                                       &measured.histogram));
    });
    progress.advance(chunk.count * item_size(tensor.dtype));
    return measured;
  };
  std::vector<Measured> totals(tensors.size());
  chunks.fold<Measured>(measure_chunk, [&](std::size_t task, const Measured& part) {
    totals[chunks[task].tensor].moments.merge(part.moments);
    totals[chunks[task].tensor].histogram.merge(part.histogram);
  });
  return totals;
}

}  // namespace

std::vector<std::optional<Statistics>> statistics(const Checkpoint& checkpoint,
                                                  const Runtime& runtime) {
  const JobScope scope(runtime);
  const Contents& contents = contents_of(checkpoint);
  const OrderedReads ordered(contents);
  return in_file(contents.path, [&] {
    const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
    const std::vector<std::size_t> ties = first_ties(contents.graph, tensors);
    std::vector<DenseTensor> measurable;
    std::vector<std::size_t> positions;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const TensorNode& tensor = contents.graph.tensor(tensors[i].value);
      if (ties[i] != i || tensor.outsized ||
          (tensor.layout != Layout::dense && tensor.layout != Layout::blocks))
        continue;
      const std::optional<Tensor> numbers = numbers_of(contents.graph, tensors[i].value);
      if (!numbers || !is_numeric(numbers->dtype)) continue;
      measurable.emplace_back(*numbers);
      positions.push_back(i);
    }
    const std::vector<Measured> measured = measure_all(measurable, runtime);
    require_checksums(contents, runtime);
    std::vector<std::optional<Statistics>> results(tensors.size());
    for (std::size_t i = 0; i < positions.size(); ++i) results[positions[i]] = measured[i].result();
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (ties[i] != i) results[i] = results[ties[i]];
    }
    return results;
  });
}

}  // namespace ckpt
