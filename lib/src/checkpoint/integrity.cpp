#include "checkpoint/integrity.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/error.h"
#include "formats/common/annotations.h"
#include "model/names.h"
#include "runtime/rank_group.h"
#include "sources/checksummed.h"

namespace ckpt {
namespace {

// In an order that every rank arrives at.
std::vector<const ChecksummedSource*> records_of(const Contents& contents, RecordScope which) {
  std::vector<const ChecksummedSource*> records;
  std::unordered_set<const ChecksummedSource*> seen;
  const auto add = [&](const ChecksummedSource* record) {
    if (seen.insert(record).second) records.push_back(record);
  };
  const auto add_those_behind = [&](Value value) {
    if (!contents.graph.is(value, Kind::tensor)) return;
    for (const ChecksummedSource* record : records_behind(contents.graph.tensor(value).view))
      add(record);
  };
  contents.graph.for_each_reachable(contents.root, add_those_behind);
  for (const Value attachment : contents.graph.items(contents.attachments))
    add_those_behind(attachment);
  // The walk comes to the last tensor first, and a disk reads forwards faster.
  std::reverse(records.begin(), records.end());
  if (which == RecordScope::all) {
    for (const auto& record : contents.checksums) add(record.get());
  }
  return records;
}

struct ChecksumResult {
  bool matches = true;
  std::string unreadable;

  static auto fields(auto& self) { return std::tie(self.matches, self.unreadable); }
};

using RecordList = std::vector<const ChecksummedSource*>;

std::vector<ChecksumResult> judge(const RecordList& records, const Runtime& runtime) {
  std::vector<ChecksumResult> results(records.size());
  std::set<const ChecksummedSource*> damaged;
  const std::string unreadable = damage_in([&] {
    for (const auto* record : ChecksummedSource::find_damaged(records, runtime))
      damaged.insert(record);
  });
  for (std::size_t i = 0; i < records.size(); ++i)
    results[i].matches = !damaged.contains(records[i]);
  if (!unreadable.empty()) results.at(0).unreadable = unreadable;
  return results;
}

// A record goes to a rank that has been reading it, since that one has least of it left.
std::vector<ChecksumResult> judge_among_ranks(const RecordList& records, const Runtime& runtime) {
  RankGroup& ranks = *runtime.crew;
  std::vector<std::uint64_t> sizes;
  std::vector<std::size_t> begun;
  for (const ChecksummedSource* record : records) {
    if (record->is_begun()) begun.push_back(sizes.size());
    sizes.push_back(record->size());
  }
  std::vector<unsigned> owners = balanced_owners(sizes, ranks.world().size);
  const std::vector<std::string> claims = ranks.exchange(step_over("claim", sizes), pack(begun));
  for (unsigned rank = 0; rank < claims.size(); ++rank) {
    for (const std::size_t index : unpack<decltype(begun)>(claims[rank])) owners.at(index) = rank;
  }
  return share_among(ranks, "check CRCs", records, owners,
                     [&](const RecordList& own) { return judge(own, runtime); });
}

std::vector<Finding> name_damaged(const Contents& contents, const RecordList& damaged) {
  std::vector<Finding> findings;
  const std::set<const ChecksummedSource*> all(damaged.begin(), damaged.end());
  std::set<const ChecksummedSource*> nameless = all;
  const NameVisitor look = [&](const std::string& name, Value value) {
    if (!contents.graph.is(value, Kind::tensor)) return;
    for (const ChecksummedSource* record : records_behind(contents.graph.tensor(value).view)) {
      if (!all.contains(record)) continue;
      findings.push_back({"checksum", name, record->mismatch_message(contents.path)});
      nameless.erase(record);
    }
  };
  walk(contents.graph, contents.root, {.leaf = look, .details = true});
  for (const ChecksummedSource* record : damaged) {
    if (nameless.contains(record))
      findings.push_back({"checksum", "", record->mismatch_message(contents.path)});
  }
  return findings;
}

}  // namespace

std::vector<Finding> check_checksums(const Contents& contents, RecordScope which,
                                     const Runtime& runtime) {
  if (contents.check_remote_parts) {
    const std::string damage = damage_in(contents.check_remote_parts);
    if (!damage.empty()) return {{"checksum", "", damage}};
  }
  const RecordList records = records_of(contents, which);
  if (records.empty()) return {};
  const std::vector<ChecksumResult> results =
      runtime.crew != nullptr ? judge_among_ranks(records, runtime) : judge(records, runtime);
  RecordList damaged;
  for (std::size_t i = 0; i < records.size(); ++i) {
    if (!results[i].unreadable.empty()) return {{"damaged", "", results[i].unreadable}};
    if (!results[i].matches) damaged.push_back(records[i]);
  }
  return damaged.empty() ? std::vector<Finding>{} : name_damaged(contents, damaged);
}

void require_checksums(const Contents& contents, const Runtime& runtime) {
  for (const Finding& finding : check_checksums(contents, RecordScope::in_use, runtime)) {
    fail_at(ErrorKind::damaged, finding.message, contents.path, finding.name,
            finding.kind == "checksum" ? ErrorCode::checksum : ErrorCode::none);
  }
}

void require_finished_and_typed(const Contents& contents) {
  for (const UnfinishedFolder& folder : contents.unfinished) {
    fail_at(ErrorKind::damaged,
            say("the folder is unfinished: it has no {}", folder.marker,
                use({Option::allow_unfinished}, "to take it as it is")),
            folder.path, {}, ErrorCode::unfinished);
  }
  bool any = false;
  contents.graph.for_each_node([&](Value value) {
    any = any || (contents.graph.is(value, Kind::tensor) &&
                  contents.graph.tensor(value).has(kMaybeBfloat16));
  });
  if (!any) return;
  for (const Named& tensor : named_tensors(contents.graph, contents.root)) {
    if (!contents.graph.tensor(tensor.value).has(kMaybeBfloat16)) continue;
    fail_at(ErrorKind::usage,
            say("a u2 array is uint16 to NumPy but bfloat16 to Paddle, and nothing tells which "
                "wrote this file",
                use({{Option::from, "pickle"}, {Option::from, "paddle"}})),
            contents.path, tensor.name);
  }
}

bool is_checksummed(const Contents& contents) {
  bool any = !contents.checksums.empty();
  bool all = true;
  contents.graph.for_each_reachable(contents.root, [&](Value value) {
    if (!all || !contents.graph.is(value, Kind::tensor)) return;
    const Tensor& view = contents.graph.tensor(value).view;
    const bool covered = !records_behind(view).empty();
    any |= covered;
    all = covered || !view.storage || byte_size(view) == 0;
  });
  return any && all;
}

}  // namespace ckpt
