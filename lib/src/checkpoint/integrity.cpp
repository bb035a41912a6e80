#include "checkpoint/integrity.h"

#include <set>

#include "base/error.h"
#include "model/names.h"
#include "runtime/rank_group.h"
#include "sources/checksummed.h"

namespace ckpt {
namespace {

std::vector<const ChecksummedSource*> records_of(const Contents& contents, Records which) {
  std::set<const ChecksummedSource*> in_use;
  if (which == Records::in_use) {
    const auto note = [&](Value value) {
      if (!contents.graph.is(value, Kind::tensor)) return;
      for (const auto& record : contents.graph.tensor(value).checksums) in_use.insert(record.get());
    };
    contents.graph.for_each_reachable(contents.root, note);
    for (const Value attachment : contents.graph.items(contents.attachments)) note(attachment);
  }
  std::vector<const ChecksummedSource*> records;
  for (const auto& record : contents.checksums) {
    if (which == Records::all || in_use.contains(record.get())) records.push_back(record.get());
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
    for (const auto& record : contents.graph.tensor(value).checksums) {
      if (!all.contains(record.get())) continue;
      findings.push_back({"checksum", name, record->mismatch_message(contents.path)});
      nameless.erase(record.get());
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

std::vector<Finding> check_checksums(const Contents& contents, Records which,
                                     const Runtime& runtime) {
  if (contents.check_remote_parts) {
    const std::string damage = damage_in(contents.check_remote_parts);
    if (!damage.empty()) return {{"checksum", "", damage}};
  }
  if (contents.checksums.empty()) return {};
  const RecordList records = records_of(contents, which);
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
  for (const Finding& finding : check_checksums(contents, Records::in_use, runtime)) {
    fail_at(ErrorKind::damaged, finding.message, contents.path, finding.name,
            finding.kind == "checksum" ? ErrorCode::checksum : ErrorCode::none);
  }
}

void require_finished_and_typed(const Contents& contents) {
  for (const std::string& folder : contents.unfinished) {
    fail_at(ErrorKind::damaged,
            say("the folder is unfinished: it has no snapshot_done",
                use({Option::allow_unfinished}, "to take it as it is")),
            folder, {}, ErrorCode::unfinished);
  }
  for (const Named& tensor : named_tensors(contents.graph, contents.root)) {
    if (!contents.graph.tensor(tensor.value).maybe_bfloat16) continue;
    fail_at(ErrorKind::usage,
            say("a u2 array is uint16 to NumPy but bfloat16 to Paddle, and nothing tells which "
                "wrote this file",
                use({{Option::from, "pickle"}, {Option::from, "paddle"}})),
            contents.path, tensor.name);
  }
}

bool is_checksummed(const Contents& contents) {
  bool covered = !contents.checksums.empty();
  contents.graph.for_each_reachable(contents.root, [&](Value value) {
    if (!contents.graph.is(value, Kind::tensor)) return;
    const TensorNode& tensor = contents.graph.tensor(value);
    covered = covered &&
              (!tensor.checksums.empty() || !tensor.view.storage || byte_size(tensor.view) == 0);
  });
  return covered;
}

}  // namespace ckpt
