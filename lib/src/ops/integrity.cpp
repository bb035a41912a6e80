#include "ops/integrity.h"

#include <set>

#include "model/error.h"
#include "model/names.h"
#include "sources/checksummed.h"

namespace ckpt {
namespace {

std::vector<const ChecksummedSource*> records_of(const Contents& contents, Records which) {
  std::set<const ChecksummedSource*> in_use;
  if (which == Records::in_use) {
    contents.graph.for_each_reachable(contents.root, [&](Value value) {
      if (contents.graph.is(value, Kind::tensor))
        in_use.insert(contents.graph.tensor(value).checksum.get());
    });
  }
  std::vector<const ChecksummedSource*> records;
  for (const auto& record : contents.checksums) {
    if (which == Records::all || in_use.contains(record.get())) records.push_back(record.get());
  }
  return records;
}

}  // namespace

std::vector<Finding> check_checksums(const Contents& contents, Records which,
                                     const Runtime& runtime) {
  if (contents.checksums.empty()) return {};
  std::vector<const ChecksummedSource*> damaged;
  const std::string unreadable = damage_in(
      [&] { damaged = ChecksummedSource::find_damaged(records_of(contents, which), runtime); });
  if (!unreadable.empty()) return {{"damaged", "", unreadable}};
  if (damaged.empty()) return {};

  std::vector<Finding> findings;
  std::set<const ChecksummedSource*> nameless(damaged.begin(), damaged.end());
  const std::set<const ChecksummedSource*> all = nameless;
  walk(contents.graph, contents.root,
       {.leaf =
            [&](const std::string& name, Value value) {
              const auto* record = contents.graph.is(value, Kind::tensor)
                                       ? contents.graph.tensor(value).checksum.get()
                                       : nullptr;
              if (!all.contains(record)) return;
              findings.push_back({"checksum", name, record->mismatch_message()});
              nameless.erase(record);
            },
        .details = true});
  for (const ChecksummedSource* record : damaged) {
    if (nameless.contains(record)) findings.push_back({"checksum", "", record->mismatch_message()});
  }
  return findings;
}

void require_checksums(const Contents& contents, const Runtime& runtime) {
  for (const Finding& finding : check_checksums(contents, Records::in_use, runtime)) {
    throw Error(ErrorKind::damaged, finding.message, contents.path, finding.name);
  }
}

void require_trustworthy(const Contents& contents) {
  for (const std::string& folder : contents.unfinished) {
    throw Error(ErrorKind::damaged,
                "the folder is unfinished: it has no snapshot_done; use --allow-unfinished to take "
                "it as it is",
                folder);
  }
  for (const Named& tensor : named_tensors(contents.graph, contents.root)) {
    if (!contents.graph.tensor(tensor.value).maybe_bfloat16) continue;
    throw Error(ErrorKind::usage,
                "a u2 array is uint16 to NumPy but bfloat16 to Paddle, and nothing tells which "
                "wrote this file; use --from pickle or --from paddle",
                contents.path, tensor.name);
  }
}

bool is_checksummed(const Contents& contents) {
  bool covered = !contents.checksums.empty();
  contents.graph.for_each_reachable(contents.root, [&](Value value) {
    if (!contents.graph.is(value, Kind::tensor)) return;
    const TensorNode& tensor = contents.graph.tensor(value);
    covered = covered && (tensor.checksum || !tensor.view.storage || byte_size(tensor.view) == 0);
  });
  return covered;
}

}  // namespace ckpt
