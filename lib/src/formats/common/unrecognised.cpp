#include "formats/common/unrecognised.h"

#include <algorithm>
#include <cerrno>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "codecs/npy_header.h"
#include "codecs/zip_format.h"
#include "formats/common/shards/shards.h"
#include "formats/registry.h"
#include "formats/wrappers/names.h"
#include "formats/wrappers/reading.h"
#include "model/glob.h"
#include "storage/path.h"

namespace ckpt {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view start;
  std::string_view explanation;
};

constexpr Signature kOtherCompressions[] = {
    {"BZh", "a bzip2 file"},
    {"\xFD\x37zXZ", "an xz file"},
    {"\x5D\0\0"sv, "an lzma file"},
    {"\x04\x22\x4D\x18", "an lz4 file"},
    {"\x1F\x9D", "a file of Unix compress"},
    {"7z\xBC\xAF\x27\x1C", "a 7z archive"},
    {"Rar!\x1A\x07", "a rar archive"},
};

constexpr std::string_view kOldGgml =
    "a GGML file from before GGUF, which ckpt does not read; convert it with llama.cpp";

constexpr Signature kOtherFormats[] = {
    {"ZF0x", "a dump of joblib 0.9.2 or earlier, which ckpt does not read; load it with joblib"},
    {"\x89HDF", "an HDF5 file that is cut short, or whose line ends were changed"},
    {"lmgg", kOldGgml},
    {"fmgg", kOldGgml},
    {"tjgg", kOldGgml},
    {"algg", kOldGgml},
    {"\x12\x01\0\0\0\0\0\0"sv, "an MXNet file of parameters, which ckpt does not read"},
};

// These follow the four bytes that a flatbuffer starts with.
constexpr Signature kFlatbuffers[] = {
    {"PTMF",
     "a TorchScript flatbuffer, which ckpt does not read; save the model with torch.jit.save"},
    {"TFL3", "a TFLite model, which ckpt does not read"},
    {"ET12", "an ExecuTorch program, which ckpt does not read"},
    {"ORTM", "an ONNX Runtime model, which ckpt does not read"},
};

struct OtherSuffix {
  std::string_view suffix;
  std::string_view kind;
};

// Of formats that have no signature.
constexpr OtherSuffix kOtherSuffixes[] = {
    {".onnx", "an ONNX model"},
    {".onnx_data", "the data of an ONNX model"},
    {".onnx.data", "the data of an ONNX model"},
    {".pb", "a protobuf message such as a frozen TensorFlow graph"},
    {".caffemodel", "a Caffe model"},
    {".mlmodel", "a Core ML model"},
    {".engine", "a TensorRT engine"},
};

std::string_view signature_in(std::span<const Signature> table, std::string_view head) {
  for (const Signature& signature : table) {
    if (head.starts_with(signature.start)) return signature.explanation;
  }
  return {};
}

std::string explanation_for(std::string_view head) {
  if (const std::string_view kind = signature_in(kOtherCompressions, head); !kind.empty())
    return fmt::format("{}; unpack it first, as ckpt opens only gzip, zlib, zstd, zip and tar",
                       kind);
  const std::string_view flatbuffer =
      head.size() > 8 ? signature_in(kFlatbuffers, head.substr(4)) : "";
  return std::string(flatbuffer.empty() ? signature_in(kOtherFormats, head) : flatbuffer);
}

bool is_claimed_folder(const Location& location) {
  if (location.type() != PathType::folder) return false;
  const OpenOptions options;
  try {
    Input input(location, options);
    return evidence_for(input) != Evidence::none;
  } catch (const Error&) {
    return false;  // It would only have been a hint.
  }
}

[[noreturn]] void fail_folder(const Folder& folder) {
  std::vector<std::string> candidates = folder.names();
  if (candidates.empty()) fail_unsupported("the folder is empty");
  constexpr std::size_t kMostProbed = 20;
  const bool probes = candidates.size() <= kMostProbed;
  std::erase_if(candidates, [&](const std::string& name) {
    const auto is_marked = [&](const Format& format) {
      return !format.folder.marker.empty() &&
             folder.has_file(join_path(name, format.folder.marker));
    };
    return !is_named_checkpoint_or_archive(name) && !name.ends_with(kIndexSuffix) &&
           !name.ends_with(".index") && std::ranges::none_of(all_formats(), is_marked) &&
           !(probes && is_claimed_folder(locate(folder, name)));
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

void refuse_foreign_archive(const Folder& archive) {
  if (archive.has_file("storages") && archive.has_file("tensors") && archive.has_file("pickle")) {
    fail_unsupported(
        "this is torch's earliest format, a tar file, which ckpt does not "
        "read; load it with torch.load and save it again");
  }
  const std::vector<std::string> roots = archive.names();
  const auto has = [&](std::string_view name) {
    return roots.size() == 1 && archive.has_file(join_path(roots[0], name));
  };
  if (has(".data/extern_modules")) {
    fail_unsupported(
        "this is a torch.package archive, which ckpt does not read; load it with "
        "torch.package.PackageImporter, and save the model's state_dict()");
  }
  if (has("model.json") && has("tensors/0")) {
    fail_unsupported(
        "this is a TorchScript archive from before torch 1.3, which ckpt does not read; load it "
        "with torch.jit.load in a torch of that time, and save the model's state_dict()");
  }
}

bool is_other_kind_of_file(const Input& input) {
  return !explanation_for(input.head()).empty() || is_compressed_or_tar(input) ||
         input.head().starts_with(zip::kLocalHeader);
}

bool is_unreadable_weights_name(std::string_view name) {
  constexpr std::string_view kGlobs[] = {
      "*.caffemodel", "*.distcp", "*.ggml",   "*.onnx",
      "*.ot",         "*.pte",    "*.tflite", R"(*.data-?????-of-?????)"};
  return std::ranges::any_of(kGlobs, [&](auto glob) { return glob_matches(glob, name); });
}

bool may_be_another_programs(std::string_view name) {
  // OpenVINO, CTranslate2 and others call their raw data `.bin` too.
  constexpr std::string_view kShared[] = {".bin", ".h5", ".hdf5", ".index", ".msgpack", ".pb"};
  return std::ranges::any_of(kShared, [&](auto suffix) { return name.ends_with(suffix); }) &&
         name.find("pytorch_") == name.npos && !name.starts_with("adapter_model");
}

void fail_unrecognised(Input& input) {
  if (!input.exists()) fail_system("open", input.path(), ENOENT);
  if (input.is_folder()) fail_folder(input.folder());
  const std::string_view head = input.head();
  if (kNpyMagic.starts_with(head) || zip::kLocalHeader.starts_with(head)) {
    fail_truncated("the data ends at byte {}", head.size());
  }
  if (const std::string other = explanation_for(head); !other.empty())
    fail_unsupported("this is {}", other);
  for (const auto& [suffix, kind] : kOtherSuffixes) {
    if (input.has_suffix(suffix))
      fail_unsupported("by its name this is {}, which ckpt does not read", kind);
  }
  if (input.has_suffix(".pdmodel") || input.name() == "__model__" || input.has_suffix(".mlir")) {
    fail_unsupported("this is a program, which holds no tensors; name the weights beside it");
  }
  fail_unsupported("not a checkpoint in any known format: it starts with {}",
                   quote(head.substr(0, 16)), with({{Option::from, "FORMAT"}}, "forces one"));
}

}  // namespace ckpt
