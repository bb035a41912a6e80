#include "formats/common/unrecognised.h"

#include <algorithm>
#include <cerrno>

#include "base/error.h"
#include "base/text.h"
#include "codecs/npy_header.h"
#include "codecs/zip_format.h"
#include "formats/common/shards/shards.h"
#include "formats/registry.h"
#include "storage/path.h"

namespace ckpt {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view start;
  std::string_view explanation;
};

constexpr Signature kOtherFiles[] = {
    {"\x1F\x8B", "a gzip file (or a compressed joblib dump); decompress it first"},
    {"BZh", "a bzip2 file (or a compressed joblib dump); decompress it first"},
    {"\xFD"
     "7zXZ",
     "an xz file (or a compressed joblib dump); decompress it first"},
    {"\x28\xB5\x2F\xFD", "a zstd file; decompress it first"},
    {"\x04\x22\x4D\x18", "an lz4 file (or a compressed joblib dump); decompress it first"},
    {"\x78\x01", "zlib data, as in a compressed joblib dump; load it with joblib"},
    {"\x78\x5E", "zlib data, as in a compressed joblib dump; load it with joblib"},
    {"\x78\x9C", "zlib data, as in a compressed joblib dump; load it with joblib"},
    {"\x78\xDA", "zlib data, as in a compressed joblib dump; load it with joblib"},
    {"\x89HDF", "an HDF5 file, which ckpt does not read"},
    {"GGUF", "a GGUF file, which ckpt does not read"},
    {"PK\3\4", "a zip file that is neither a torch checkpoint nor an npz; unpack it first"},
};

std::string_view explanation_for(std::string_view head) {
  for (const Signature& signature : kOtherFiles) {
    if (head.starts_with(signature.start)) return signature.explanation;
  }
  if (head.size() > 8 && head.substr(4, 4) == "PTMF")
    return "a TorchScript flatbuffer, which ckpt does not read; save the model with torch.jit.save";
  if (head.size() > 262 && head.substr(257, 5) == "ustar")
    return "a tar file; unpack it, or if it is torch's earliest format, resave it with torch";
  return {};
}

// Torch's other zip files, of which unpacking gives nothing that can be read.
std::string_view torch_package_kind(const ZipArchive* zip) {
  const auto has = [&](std::string_view ending) {
    return zip != nullptr &&
           std::any_of(zip->members().begin(), zip->members().end(),
                       [&](const ZipMember& member) { return member.name.ends_with(ending); });
  };
  if (has("/.data/extern_modules")) {
    return "a torch.package archive, which ckpt does not read; load it with "
           "torch.package.PackageImporter, and save the model's state_dict()";
  }
  if (has("/archive_format") || has("serialized_exported_program.json")) {
    return "a torch.export archive (.pt2), which ckpt does not read; load it with "
           "torch.export.load, and save its state_dict";
  }
  if (has("/model.json") && has("/tensors/0")) {
    return "a TorchScript archive from before torch 1.3, which ckpt does not read; load it with "
           "torch.jit.load in a torch of that time, and save the model's state_dict()";
  }
  return {};
}

[[noreturn]] void fail_folder(const Folder& folder) {
  std::vector<std::string> candidates = folder.names();
  if (candidates.empty()) fail_unsupported("the folder is empty");
  std::erase_if(candidates, [&](const std::string& name) {
    const auto is_marked = [&](const Format& format) {
      return !format.folder.marker.empty() &&
             folder.has_file(join_path(name, format.folder.marker));
    };
    return !has_format_suffix(name) && !name.ends_with(kIndexSuffix) &&
           std::ranges::none_of(all_formats(), is_marked);
  });
  if (candidates.empty()) fail_unsupported("this folder is not a checkpoint in any known format");
  fail_unsupported("this folder is not itself a checkpoint; name one of those in it: {}",
                   quote_some(candidates));
}

}  // namespace

void refuse_failed_download(const Input& input) {
  if (!input.is_file()) return;
  if (input.head().empty()) fail_damaged("the file is empty");
  const std::string text =
      lowercase(trim(input.head().substr(input.head().starts_with("\xEF\xBB\xBF") ? 3 : 0)));
  if (text.starts_with("version https://git-lfs")) {
    fail_unsupported("this is a Git LFS pointer, not the checkpoint itself; run 'git lfs pull'");
  }
  for (const auto start : {"<!doctype"sv, "<html"sv, "<head"sv, "<?xml"sv, "<!--"sv}) {
    if (text.starts_with(start)) {
      fail_unsupported("this is a web page (HTML), not a checkpoint; download the file itself");
    }
  }
}

bool is_other_kind_of_file(const Input& input) {
  return !explanation_for(input.head()).empty();
}

void fail_unrecognised(Input& input) {
  if (!input.exists()) fail_system("open", input.path(), ENOENT);
  if (input.is_folder()) fail_folder(input.folder());
  const std::string_view head = input.head();
  if (kNpyMagic.starts_with(head) || zip::kLocalHeader.starts_with(head)) {
    fail_truncated("the data ends at byte {}", head.size());
  }
  if (const std::string_view package = torch_package_kind(input.zip()); !package.empty())
    fail_unsupported("this is {}", package);
  if (const std::string_view other = explanation_for(head); !other.empty())
    fail_unsupported("this is {}", other);
  if (input.has_suffix(".pdmodel") || input.name() == "__model__" || input.has_suffix(".mlir")) {
    fail_unsupported("this is a program, which holds no tensors; name the weights beside it");
  }
  fail_unsupported("not a checkpoint in any known format: it starts with {}",
                   quote(head.substr(0, 16)), with({{Option::from, "FORMAT"}}, "forces one"));
}

}  // namespace ckpt
