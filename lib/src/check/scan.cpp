#include "check/scan.h"

#include <xxhash.h>
#ifdef CKPT_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/chunks.h"
#include "kernels/measure.h"
#include "model/outsized.h"
#include "runtime/rank_group.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

constexpr std::size_t kDigestChunk = 64 * kKiB;

std::string canonical_bytes(XXH128_hash_t hash) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, hash);
  return {reinterpret_cast<const char*>(canonical.digest), sizeof canonical.digest};
}

class RunningDigest {
 public:
  RunningDigest() : state_(XXH3_createState(), XXH3_freeState) {
    if (!state_) throw std::bad_alloc();
    XXH3_128bits_reset(state_.get());
  }
  void add(std::string_view bytes) {
    XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
  }
  std::string finish() {
    std::string hex = to_hex(canonical_bytes(XXH3_128bits_digest(state_.get())));
    XXH3_128bits_reset(state_.get());
    return hex;
  }

 private:
  std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state_;
};

void count_non_finite(DType dtype, std::span<const std::byte> data, std::uint64_t first,
                      Scan& scan) {
  if (all_finite(dtype, data)) return;
  if (scan.nans + scan.infinities == 0) {
    const std::size_t size = item_size(dtype);
    std::size_t at = 0;
    while (at + size < data.size() && all_finite(dtype, data.subspan(at, size))) at += size;
    scan.first_non_finite = first + at / size;
  }
  const Moments moments = measure(dtype, data);
  scan.nans += moments.nans;
  scan.infinities += moments.infinities;
}

std::vector<Scan> scan_here(const Graph& graph, const std::vector<Named>& tensors,
                            ScanOptions options, const Runtime& runtime) {
  std::vector<DenseTensor> dense;
  dense.reserve(tensors.size());
  const Tensor nothing = make_tensor(DType::uint8, {0}, memory_source({}));
  for (const Named& tensor : tensors) {
    const TensorNode& node = graph.tensor(tensor.value);
    const Tensor view = in_tensor(tensor.name, [&] { return without_repeats(node); });
    dense.emplace_back(view.storage ? view : nothing);
  }
  const Chunks chunks(runtime, dense);
  Progress progress(runtime, "reading", chunks.total_bytes());
  // A chunk's `digest` holds the raw digests of its parts.
  const auto scan_chunk = [&](std::size_t task, unsigned worker) {
    const Chunk chunk = chunks[task];
    const DenseTensor& tensor = dense[chunk.tensor];
    Scan scan;
    scan.damage = damage_in([&] {
      chunks.for_each_part(
          chunk, worker, tensor, [&](const Chunk& part, std::span<const std::byte> data) {
            if (options.finiteness) count_non_finite(tensor.dtype, data, part.first, scan);
            scan.all_zero = options.zeros && scan.all_zero && all_zero(tensor.dtype, data);
            for (std::size_t at = 0; options.digests && at < data.size(); at += kDigestChunk) {
              scan.digest += canonical_bytes(
                  XXH3_128bits(data.data() + at, std::min(kDigestChunk, data.size() - at)));
            }
          });
    });
    progress.advance(chunk.count * item_size(tensor.dtype));
    return scan;
  };

  RunningDigest digest;
  Scan empty;
  if (options.digests) empty.digest = digest.finish();
  std::vector<Scan> scans(tensors.size(), empty);
  chunks.fold<Scan>(scan_chunk, [&](std::size_t task, const Scan& part) {
    const std::size_t tensor = chunks[task].tensor;
    Scan& total = scans[tensor];
    if (total.damage.empty()) total.damage = part.damage;
    if (total.nans + total.infinities == 0) total.first_non_finite = part.first_non_finite;
    total.nans += part.nans;
    total.infinities += part.infinities;
    total.all_zero = total.all_zero && part.all_zero;
    if (!options.digests) return;
    digest.add(part.digest);
    if (task + 1 == chunks.size() || chunks[task + 1].tensor != tensor)
      total.digest = digest.finish();
  });
  return scans;
}

}  // namespace

std::vector<Named> tensors_with_details(const Graph& graph, Value root) {
  std::vector<Named> tensors;
  walk(graph, root,
       {.leaf =
            [&](const std::string& name, Value value) {
              if (graph.is(value, Kind::tensor)) tensors.push_back({name, value});
            },
        .details = true,
        .tensors_only = true});
  return tensors;
}

std::vector<Scan> scan_tensors(const Graph& graph, const std::vector<Named>& tensors,
                               ScanOptions options, const Runtime& runtime) {
  return share_out(
      runtime, "scan", tensors,
      [&](const Named& tensor) { return byte_size(graph.tensor(tensor.value).view); },
      [&](const std::vector<Named>& own) { return scan_here(graph, own, options, runtime); });
}

}  // namespace ckpt
