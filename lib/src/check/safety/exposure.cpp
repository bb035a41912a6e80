#include "check/safety/exposure.h"

#include <algorithm>
#include <set>

#include "base/limits.h"
#include "base/text.h"
#include "check/file_kinds.h"
#include "check/safety/distributed_items.h"
#include "check/safety/keras_models.h"
#include "check/safety/pickle_files.h"
#include "check/safety/signatures.h"
#include "codecs/archives/tar_reader.h"
#include "codecs/npy_header.h"
#include "codecs/zip_listing.h"
#include "formats/wrappers/archive_folder.h"
#include "runtime/job.h"
#include "runtime/workers.h"
#include "storage/path.h"
#include "storage/remote/reading/prefetch.h"

namespace ckpt {
namespace {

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
    attempt("", [&] { add_keras_hdf5(name, *file, head, exposure_); });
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

  void scan_pickles(const SourcePtr& file, std::uint64_t at, Intent intent) {
    const auto scan_stream = [&](const SourcePtr& stream) {
      inner(PickleRole::data).scan("", stream, Intent::pickle);
    };
    add_pickles(file, at, intent, role_, scan_stream, exposure_);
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
    scan_members(tar.members, PickleRole::data, false, reads_remotely(*file));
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
        if (is_pickle_name(name) || is_keras_config_name(name)) member.require_modest_inflation();
        is_modest = true;
        // To Python, a link in a zip is a file like any other.
        if (member.is_link) inner(PickleRole::data).scan(name, member.data, Intent::checkpoint);
      });
      return !is_modest;
    });
    const ArchiveMembers members = members_of_zip(zip.members);
    scan_members(members, is_script ? PickleRole::torchscript : PickleRole::data, is_keras,
                 reads_remotely(*file), storages);
    if (zip.end < file->size()) scan_pickles(file, zip.end, Intent::unknown);
    if (!zip.unambiguous) fail_damaged("the zip directory is not where every loader looks for it");
  }

  // Loaders differ on which member they take if names repeat or differ in case, so all count.
  void scan_members(const ArchiveMembers& members, PickleRole role, bool is_keras, bool is_remote,
                    const std::set<std::string>& storages = {}) {
    is_keras = is_keras || std::ranges::any_of(members, [](const ArchiveMember& member) {
                 return marks_keras_model(member.name);
               });
    std::set<std::string> rows_of_items;
    attempt("", [&] { rows_of_items = scan_as_unpacked(members, is_keras); });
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
        if (is_keras && is_keras_config_name(name)) add_keras_config(*member.data, exposure_);
      });
    }
  }

  // What only the folder shows: where names and links lead, and the items of distributed
  // checkpoints. Returns the data files that were judged item by item.
  std::set<std::string> scan_as_unpacked(const ArchiveMembers& members, bool is_keras) {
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
        if (member.type != ArchiveMember::Type::file &&
            !leads_to_a_folder_inside(*folder, member)) {
          const SourcePtr linked = folder->open(path);
          inner(PickleRole::data).scan(location.name, linked);
          if (is_keras && is_keras_config_name(location.name)) add_keras_config(*linked, exposure_);
        }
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

void scan_file(std::string_view name, const SourcePtr& file, PickleRole role, Exposure& exposure,
               const Runtime& runtime) {
  const JobScope scope(runtime);
  Unpacker unpacker(file->size());
  FileScan(role, exposure, unpacker, runtime).scan(name, file);
}

}  // namespace ckpt
