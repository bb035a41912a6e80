#include "check/safety/exposure.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "base/limits.h"
#include "base/text.h"
#include "check/file_kinds.h"
#include "check/safety/pickle_scan.h"
#include "check/safety/signatures.h"
#include "codecs/cursor.h"
#include "codecs/npy_header.h"
#include "codecs/zip_listing.h"
#include "formats/torch/containers.h"
#include "formats/torch/storages.h"
#include "model/tensor.h"
#include "runtime/workers.h"
#include "sources/basic.h"
#include "storage/path.h"
#include "storage/remote/reading/prefetch.h"

namespace ckpt {
namespace {

using Use = Exposure::Use;

/// Whether bytes are known to be meant as a pickle. If not, they only count as one where Python
/// would get somewhere with them, since text and raw data often start with a few valid opcodes.
enum class Intent { unknown, checkpoint, pickle };

std::string head_at(const Source& file, std::uint64_t at) {
  return read_string(file, at, std::min<std::uint64_t>(kSignatureBytes, file.size() - at));
}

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

class FileScan {
 public:
  FileScan(PickleRole role, Exposure& exposure, const Runtime& runtime, int depth = 0)
      : role_(role), exposure_(exposure), runtime_(runtime), depth_(depth) {}

  void scan(std::string_view name, const SourcePtr& file) {
    const bool named = !name.starts_with('.') && is_checkpoint_name(name);
    scan(name, file,
         is_pickle_name(name) || role_ == PickleRole::distributed_metadata ? Intent::pickle
         : named                                                           ? Intent::checkpoint
                                                                           : Intent::unknown);
  }

 private:
  void scan(std::string_view name, const SourcePtr& file, Intent intent) {
    const std::string head = head_at(*file, 0);
    const std::string_view archive = opaque_archive_kind(name, head);
    if (!archive.empty()) exposure_.archive_kind = archive;
    if (head.size() > 8 && head.substr(4, 4) == "PTMF") exposure_.is_torchscript = true;
    if (is_code_name(name)) exposure_.has_python_code = true;
    attempt("", [&] {
      constexpr int kDeepest = 4;
      if (depth_ > kDeepest) fail(ErrorKind::limit, "files are nested too deeply in it");
      if (ZipArchive::starts_like_zip(head)) return scan_zip(file);
      // What is named like a pickle may be safetensors, which a pickle's loader fails on at once.
      const bool other = !archive.empty() || head.find(std::string_view("\0\0\0\0{", 5)) == 4;
      scan_pickles(file, 0, other ? std::min(intent, Intent::checkpoint) : intent);
    });
  }

  // A part that cannot be read does not keep the others from being judged.
  template <class Work>
  void attempt(std::string_view record, Work&& work) {
    throw_if_cancelled(runtime_);
    const bool is_first = exposure_.unread.empty();
    try {
      work();
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::io) throw;
      if (exposure_.unread.empty()) exposure_.unread = cause_of(error).text_without_remedies();
    }
    if (is_first && !exposure_.unread.empty() && !record.empty())
      exposure_.unread = fmt::format("in {}: {}", quote(record), exposure_.unread);
  }

  FileScan inner(PickleRole role) const { return {role, exposure_, runtime_, depth_ + 1}; }

  // A program can load one after another from the same file.
  void scan_pickles(const SourcePtr& file, std::uint64_t at, Intent intent) {
    do {
      throw_if_cancelled(runtime_);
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

  void take(const PickleFacts& facts, std::uint64_t at) {
    for (const NamedGlobal& named : facts.globals) {
      Use& use = exposure_.globals[named.global];
      use = std::max(use, use_of(named, role_));
    }
    for (const auto& stream : facts.streams)
      inner(PickleRole::data).scan("", stream.second, Intent::pickle);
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

  // Loaders differ on which record they take if names repeat or differ in case, so all count.
  void scan_zip(const SourcePtr& file) {
    const ZipListing zip = list_zip(file);
    std::set<std::string> stems;
    bool is_script = false;
    for (const ZipMember& member : zip.members) {
      const std::string name = lowercase(member.name);
      if (name.ends_with(".pkl")) stems.insert(without_suffix(name, ".pkl"));
      is_script = is_script || base_name(name) == "constants.pkl";
    }
    exposure_.is_torchscript = exposure_.is_torchscript || is_script;
    Prefetcher heads(reads_remotely(*file), zip.members.size(),
                     [&](std::size_t item, const Prefetcher::Want& want) {
                       want(zip.members[item].data, {0, kSignatureBytes});
                     });
    for (const ZipMember& member : zip.members) {
      heads.reach(static_cast<std::size_t>(&member - zip.members.data()));
      const std::string name = base_name(member.name);
      if (is_script && is_code_name(name)) continue;
      attempt(member.name, [&] {
        // The records under `data/` are the storages of `data.pkl`.
        const bool is_storage =
            stems.contains(lowercase(parent_of(member.name))) && !is_pickle_name(name);
        const std::string head = head_at(*member.data, 0);
        if (is_storage && !head.starts_with(kNpyMagic)) return;
        if (is_pickle_name(name) || ZipArchive::starts_like_zip(head))
          member.require_modest_inflation();
        inner(is_script ? PickleRole::torchscript : PickleRole::data).scan(name, member.data);
      });
    }
    if (zip.end < file->size()) scan_pickles(file, zip.end, Intent::unknown);
    if (!zip.unambiguous) fail_damaged("the zip directory is not where every loader looks for it");
  }

  PickleRole role_;
  Exposure& exposure_;
  const Runtime& runtime_;
  int depth_;
};

}  // namespace

void scan_file(std::string_view name, const SourcePtr& file, PickleRole role, Exposure& exposure,
               const Runtime& runtime) {
  FileScan(role, exposure, runtime).scan(name, file);
}

}  // namespace ckpt
