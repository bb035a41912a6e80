#include "check/safety/exposure.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "base/limits.h"
#include "base/text.h"
#include "check/file_kinds.h"
#include "check/safety/distributed_items.h"
#include "check/safety/pickle_scan.h"
#include "check/safety/signatures.h"
#include "codecs/archives/tar_reader.h"
#include "codecs/cursor.h"
#include "codecs/npy_header.h"
#include "codecs/zip_listing.h"
#include "formats/keras/config.h"
#include "formats/keras/hdf5/library.h"
#include "formats/keras/weights.h"
#include "formats/torch/containers.h"
#include "formats/torch/storages.h"
#include "formats/wrappers/archive_folder.h"
#include "model/tensor.h"
#include "runtime/job.h"
#include "runtime/workers.h"
#include "sources/basic.h"
#include "storage/path.h"
#include "storage/remote/reading/prefetch.h"
#include "storage/text_file.h"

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

// HDF5 also finds its start behind a block of other bytes.
bool is_hdf5(std::string_view name, const Source& file, std::string_view head) {
  if (head.starts_with(hdf5::kMagic)) return true;
  if (!name.ends_with(".h5") && !name.ends_with(".hdf5") && !name.ends_with(".keras")) return false;
  for (std::uint64_t at = 512; at < file.size(); at *= 2) {
    if (head_at(file, at).starts_with(hdf5::kMagic)) return true;
  }
  return false;
}

// Zarr's "1.0.2", or the 32 hexadecimal digits of a data file of Orbax.
bool is_chunk_name(std::string_view name) {
  const std::string_view digits = name.size() == 32 ? "0123456789abcdef" : "0123456789.";
  return !name.empty() && name.find_first_not_of(digits) == name.npos;
}

// As `latest` does to a step's folder. Unpacking it opens no way out of the archive.
bool leads_to_a_folder_inside(const Folder& archive, const ArchiveMember& link) {
  return link.type == ArchiveMember::Type::symbolic_link && stays_inside(link.target) &&
         archive.type(link.name + "/../" + link.target) == PathType::folder;
}

void merge(Exposure& into, const Exposure& part) {
  for (const auto& [global, use] : part.globals)
    into.globals[global] = std::max(into.globals[global], use);
  into.programs.insert(part.programs.begin(), part.programs.end());
  into.has_python_code = into.has_python_code || part.has_python_code;
  if (into.archive_kind.empty()) into.archive_kind = part.archive_kind;
  if (into.unread.empty()) into.unread = part.unread;
}

class FileScan {
 public:
  FileScan(PickleRole role, Exposure& exposure, Unpacker& unpacker, const Runtime& runtime,
           int depth = 0)
      : role_(role), exposure_(exposure), unpacker_(unpacker), runtime_(runtime), depth_(depth) {}

  void scan(std::string_view name, const SourcePtr& file) { scan(name, file, intent_for(name)); }

 private:
  Intent intent_for(std::string_view name) const {
    if (is_pickle_name(name) || role_ == PickleRole::distributed_metadata) return Intent::pickle;
    return !name.starts_with('.') && is_checkpoint_name(name) ? Intent::checkpoint
                                                              : Intent::unknown;
  }

  void scan(std::string_view name, const SourcePtr& file, Intent intent) {
    const std::string head = head_at(*file, 0);
    const std::string_view archive = opaque_archive_kind(name, head);
    if (!archive.empty()) exposure_.archive_kind = archive;
    if (head.size() > 8 && head.substr(4, 4) == "PTMF") exposure_.programs.insert(kTorchScript);
    if (name == "saved_model.pb" || name == "saved_model.pbtxt")
      exposure_.programs.insert(kSavedModel);
    if (is_code_name(name)) exposure_.has_python_code = true;
    constexpr int kDeepest = 8;
    if (depth_ > kDeepest) fail(ErrorKind::limit, "files are nested too deeply in it");
    // A tar starts with a name, so it can be any of the others too.
    const bool is_tar = starts_like_tar(head);
    if (is_tar) attempt("", [&] { scan_tar(file); });
    // Likewise, the frame that zstd skips can be a pickle.
    const std::optional<Compression> compression = compression_of(head);
    if (compression) attempt("", [&] { scan_compressed(name, file, *compression, intent); });
    attempt("", [&] {
      if (ZipArchive::starts_like_zip(head)) return scan_zip(file, name.ends_with(".keras"));
      // What is named like a pickle may be safetensors, which a pickle's loader fails on at once.
      const bool other = is_tar || compression || !archive.empty() ||
                         head.find(std::string_view("\0\0\0\0{", 5)) == 4;
      scan_pickles(file, 0, other ? std::min(intent, Intent::checkpoint) : intent);
    });
    if (is_hdf5(name, *file, head))
      attempt("", [&] { add_keras_imports(keras_file_imports(*file), exposure_); });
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

  FileScan inner(PickleRole role) const {
    return {role, exposure_, unpacker_, runtime_, depth_ + 1};
  }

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

  void scan_compressed(std::string_view name, const SourcePtr& file, Compression compression,
                       Intent intent) {
    // No loader of pickles undoes zstd by itself, and these can be a whole model's data.
    if (compression == Compression::zstd && is_chunk_name(name)) return;
    const Decompressed content = unpacker_.decompress(file, compression);
    const std::string plain = without_compression_suffix(name);
    if (content.content->size() > 0)
      inner(role_).scan(plain, content.content, std::max(intent, intent_for(plain)));
    if (content.unread_bytes > 0) fail_damaged("more follows its {} data", name_of(compression));
  }

  void scan_tar(const SourcePtr& file) {
    const TarListing tar = list_tar(file);
    // `torch.load` reads several pickles from each of these, between raw data.
    if (std::ranges::any_of(tar.members, [](const ArchiveMember& member) {
          return member.type != ArchiveMember::Type::folder &&
                 (member.name == "storages" || member.name == "tensors" || member.name == "pickle");
        }))
      exposure_.archive_kind = "a tar archive like those of early torch";
    scan_keras_configs(tar.members, false);
    scan_members(tar.members, PickleRole::data, reads_remotely(*file));
    if (tar.unread_bytes > 0) fail_damaged("more follows the end of the tar archive");
  }

  void scan_zip(const SourcePtr& file, bool is_keras) {
    ZipListing zip = list_zip(file);
    std::set<std::string> stems;
    std::set<std::string_view> programs;
    for (const ZipMember& member : zip.members) {
      const std::string name = lowercase(member.name);
      if (name.ends_with(".pkl")) stems.insert(without_suffix(name, ".pkl"));
      if (const std::string_view kind = program_marked_by(name); !kind.empty())
        programs.insert(kind);
      if (member.data->size() != member.stored_size) unpacker_.count(member.data->size());
    }
    exposure_.programs.insert(programs.begin(), programs.end());
    const bool is_script = programs.contains(kTorchScript);
    // The records under `data/` are the storages of `data.pkl`. An exported program could name any.
    std::set<std::string> storages;
    std::erase_if(zip.members, [&](const ZipMember& member) {
      const std::string name = base_name(member.name);
      if (is_script && is_code_name(name)) return true;
      if (parse_integer(name) && stems.contains(lowercase(parent_of(member.name))) &&
          !programs.contains(kExportedProgram))
        storages.insert(member.name);
      bool is_modest = false;
      attempt(member.name, [&] {
        if (is_pickle_name(name) || name == "config.json") member.require_modest_inflation();
        is_modest = true;
        // To Python, a link in a zip is a file like any other.
        if (member.is_link) inner(PickleRole::data).scan(name, member.data, Intent::checkpoint);
      });
      return !is_modest;
    });
    const ArchiveMembers members = members_of_zip(zip.members);
    scan_keras_configs(members, is_keras);
    scan_members(members, is_script ? PickleRole::torchscript : PickleRole::data,
                 reads_remotely(*file), storages);
    if (zip.end < file->size()) scan_pickles(file, zip.end, Intent::unknown);
    if (!zip.unambiguous) fail_damaged("the zip directory is not where every loader looks for it");
  }

  void scan_keras_configs(const ArchiveMembers& members, bool is_keras) {
    const auto is_weights = [](const ArchiveMember& member) {
      return lowercase(base_name(member.name)).starts_with("model.weights.");
    };
    if (!is_keras && std::ranges::none_of(members, is_weights)) return;
    for (const ArchiveMember& member : members) {
      if (!member.data || base_name(member.name) != "config.json") continue;
      attempt(member.name,
              [&] { add_keras_imports(keras_config_imports(read_text(*member.data)), exposure_); });
    }
  }

  // Loaders differ on which member they take if names repeat or differ in case, so all count.
  void scan_members(const ArchiveMembers& members, PickleRole role, bool is_remote,
                    const std::set<std::string>& storages = {}) {
    std::set<std::string> rows_of_items;
    attempt("", [&] { rows_of_items = scan_as_unpacked(members); });
    Prefetcher heads(is_remote, members.size(),
                     [&](std::size_t item, const Prefetcher::Want& want) {
                       if (members[item].data) want(members[item].data, {0, kSignatureBytes});
                     });
    for (const ArchiveMember& member : members) {
      heads.reach(static_cast<std::size_t>(&member - members.data()));
      if (!member.data || rows_of_items.contains(normal_path(member.name))) continue;
      attempt(member.name, [&] {
        if (storages.contains(member.name) && !head_at(*member.data, 0).starts_with(kNpyMagic))
          return;
        const std::string name = base_name(member.name);
        inner(is_distributed_metadata_name(name) ? PickleRole::distributed_metadata : role)
            .scan(name, member.data);
      });
    }
  }

  // What only the folder shows: where names and links lead, and the items of distributed
  // checkpoints. Returns the data files that were judged item by item.
  std::set<std::string> scan_as_unpacked(const ArchiveMembers& members) {
    const auto needs_folder = [](const ArchiveMember& member) {
      return (!member.data && member.type != ArchiveMember::Type::folder) ||
             !stays_inside(member.name) || is_distributed_metadata_name(base_name(member.name));
    };
    if (std::ranges::none_of(members, needs_folder)) return {};
    const auto folder = ArchiveFolder::of(".", members, unpacker_);
    std::set<std::string> rows;
    for (const auto& entry : folder->entries()) {
      const std::string& path = entry.first;
      const ArchiveMember& member = entry.second;
      if (member.type == ArchiveMember::Type::folder) continue;
      const Location location = locate(*folder, path);
      attempt(path, [&] {
        if (member.type != ArchiveMember::Type::file && !leads_to_a_folder_inside(*folder, member))
          inner(PickleRole::data).scan(location.name, folder->open(path));
        if (!is_distributed_metadata_name(location.name)) return;
        for (const auto& [name, exposure] : items_of(location)) {
          merge(exposure_, exposure);
          if (name.ends_with(".distcp")) rows.insert(normal_path(location.folder->path_of(name)));
        }
      });
    }
    // An index of shards could name one of them, to be loaded whole.
    const auto is_index = [](const ArchiveMember& member) { return is_index_name(member.name); };
    return std::ranges::any_of(members, is_index) ? std::set<std::string>() : rows;
  }

  // Each item begins a scan of its own, so this stops one that holds the archive again.
  std::map<std::string, Exposure> items_of(const Location& metadata) const {
    thread_local int depth = 0;
    if (depth > 0) fail(ErrorKind::limit, "a distributed checkpoint lies inside another");
    const DepthGuard guard(depth);
    std::map<std::string, Exposure> files;
    scan_distributed_items(metadata, files, runtime_);
    return files;
  }

  PickleRole role_;
  Exposure& exposure_;
  Unpacker& unpacker_;
  const Runtime& runtime_;
  int depth_;
};

}  // namespace

void add_keras_imports(const std::set<std::string>& names, Exposure& exposure) {
  for (const std::string& name : names) {
    const std::size_t dot = name.rfind('.');
    exposure.globals[{name.substr(0, dot), name.substr(dot + 1)}] = Use::unrestricted;
  }
}

void scan_file(std::string_view name, const SourcePtr& file, PickleRole role, Exposure& exposure,
               const Runtime& runtime) {
  const JobScope scope(runtime);
  Unpacker unpacker(file->size());
  FileScan(role, exposure, unpacker, runtime).scan(name, file);
}

}  // namespace ckpt
