#include "check/safety/pickle_files.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/limits.h"
#include "check/safety/pickle_scan.h"
#include "check/safety/signatures.h"
#include "codecs/cursor.h"
#include "codecs/npy_header.h"
#include "formats/torch/containers.h"
#include "formats/torch/storages.h"
#include "model/tensor.h"
#include "runtime/job.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

using Use = Exposure::Use;

bool can_be_imported(const NamedGlobal& named) {
  const std::string& module = named.global.module;
  return !module.empty() && std::ranges::all_of(module, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '-';
  });
}

bool acts_as_pickle(const PickleFacts& facts, Intent intent) {
  constexpr std::uint64_t kBeyondChance = 8;
  if (intent == Intent::pickle) return true;
  if (facts.declares_protocol && facts.opcodes >= kBeyondChance) return true;
  if (facts.failure && facts.failure->kind() != ErrorKind::damaged) return true;
  return std::ranges::any_of(facts.globals, can_be_imported) &&
         (!facts.failure || facts.makes_calls || facts.declares_protocol ||
          intent == Intent::checkpoint);
}

Use use_of(const NamedGlobal& named, PickleRole role) {
  if (!named.imported) return Use::attribute;
  if (is_constructor(named.global, role)) return Use::harmless;
  if (named.free_uses > 0) return Use::unrestricted;
  return named.global.is("builtins", "getattr") ? Use::fetches : Use::harmless;
}

std::uint64_t element_size_of(const std::string& storage_class) {
  for (const DType dtype : all_dtypes()) {
    if (storage_class_of(dtype) == storage_class) return item_size(dtype);
  }
  return 1;
}

bool is_only_padding(const SourcePtr& file, std::uint64_t at) {
  for (Cursor in(file, at); in.remaining() > 0;) {
    const std::string_view bytes = in.take(std::min(in.remaining(), kKiB));
    if (bytes.find_first_not_of(std::string_view(" \r\n\0", 4)) != bytes.npos) return false;
  }
  return true;
}

class PickleFileScan {
 public:
  PickleFileScan(PickleRole role, const StreamScan& scan_stream, Exposure& exposure)
      : role_(role), scan_stream_(scan_stream), exposure_(exposure) {}

  // A program can load one after another from the same file.
  void scan_pickles(const SourcePtr& file, std::uint64_t at, Intent intent) {
    do {
      throw_if_job_cancelled();
      const std::string head = head_at(*file, at);
      if (head.starts_with(kNpyMagic)) {
        at = scan_array(file, at);
        intent = Intent::checkpoint;
        continue;
      }
      if (starts_like_legacy_stream(head)) {
        at = scan_legacy_stream(file, at);
        intent = Intent::pickle;
        continue;
      }
      const PickleFacts facts = scan_pickle(file, at);
      if (acts_as_pickle(facts, intent)) {
        take(facts, at);
        intent = Intent::pickle;
      }
      if (facts.failure) return;
      at = facts.end;
    } while (!is_only_padding(file, at));
  }

 private:
  void take(const PickleFacts& facts, std::uint64_t at) {
    for (const NamedGlobal& named : facts.globals) {
      Use& use = exposure_.globals[named.global];
      use = std::max(use, use_of(named, role_));
    }
    for (const auto& stream : facts.streams) scan_stream_(stream.second);
    if (facts.failure) {
      fail_damaged("the pickle at byte {} cannot be read to its end: {}", at,
                   cause_of(*facts.failure));
    }
    if (facts.changes_global) fail_damaged("the pickle at byte {} changes a class or function", at);
    // The places of the items are read from its values, which must be those that Python would use.
    if (facts.changes_shared && role_ == PickleRole::distributed_metadata)
      fail_damaged("the pickle changes values after using them");
  }

  // Five pickles, and then the data of the storages. Returns where those end.
  std::uint64_t scan_legacy_stream(const SourcePtr& file, std::uint64_t at) {
    const auto next = [&](PickleDetail detail) {
      PickleFacts facts = scan_pickle(file, at, detail);
      take(facts, at);
      at = facts.end;
      return facts;
    };
    for (int i = 0; i < 3; ++i) next(PickleDetail::none);
    const PickleFacts object = next(PickleDetail::storages);
    const PickleFacts keys = next(PickleDetail::texts);
    Cursor in(file, at);
    for (const std::string& key : keys.texts) {
      const auto found = object.storage_classes.find(key);
      if (found == object.storage_classes.end()) continue;
      in.skip(element_count({in.number<std::int64_t>()}) *
              element_size_of(object.globals[found->second].global.name));
    }
    return in.position();
  }

  // Returns where it ends.
  std::uint64_t scan_array(const SourcePtr& file, std::uint64_t at) {
    const NpyHeader header = read_npy_header(*slice(file, at, file->size() - at));
    at += header.data_offset;
    // NumPy has more ways to spell the type of objects than its own files use.
    if (header.holds_objects || !header.dtype || header.descr.starts_with('[')) {
      const PickleFacts facts = scan_pickle(file, at);
      if (header.holds_objects || acts_as_pickle(facts, Intent::unknown)) take(facts, at);
      if (header.holds_objects) return facts.end;
    }
    const std::uint64_t size =
        element_count({static_cast<std::int64_t>(element_count(header.shape)),
                       static_cast<std::int64_t>(header.item_size)});
    return std::min(at + size, file->size());
  }

  PickleRole role_;
  const StreamScan& scan_stream_;
  Exposure& exposure_;
};

}  // namespace

void add_pickles(const SourcePtr& file, std::uint64_t at, Intent intent, PickleRole role,
                 const StreamScan& scan_stream, Exposure& exposure) {
  PickleFileScan(role, scan_stream, exposure).scan_pickles(file, at, intent);
}

}  // namespace ckpt
