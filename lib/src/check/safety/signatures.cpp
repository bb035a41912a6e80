#include "check/safety/signatures.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

#include "base/text.h"
#include "check/file_kinds.h"
#include "codecs/archives/tar_reader.h"
#include "model/tensor.h"
#include "storage/path.h"

namespace ckpt {
namespace {

using namespace std::string_view_literals;

bool ends_with_any(std::string_view name, std::initializer_list<std::string_view> suffixes) {
  const std::string lower = lowercase(name);
  return std::ranges::any_of(suffixes, [&](std::string_view end) { return lower.ends_with(end); });
}

// Without its sign, and at least as leniently as Python's `tarfile` reads it.
std::optional<std::int64_t> tar_number(std::string_view field) {
  std::int64_t number = 0;
  if (field[0] == '\x80' || field[0] == '\xFF') {
    number = field[0] == '\xFF' ? -1 : 0;
    for (const char byte : field.substr(field.size() - 4))
      number = number * 256 + static_cast<unsigned char>(byte);
    return std::abs(number);
  }
  for (const char c : field.substr(0, field.find('\0'))) {
    if (c >= '0' && c <= '7') {
      number = number * 8 + (c - '0');
    } else if (" \t\n\v\f\r\x1C\x1D\x1E\x1F+-_oO"sv.find(c) == std::string_view::npos) {
      return std::nullopt;
    }
  }
  return number;
}

// `torch.load` tries this before it tries a pickle. It needs no signature, and the first bytes are
// a name, so a file can be both.
bool has_tar_header(std::string_view head) {
  if (head.size() < kSignatureBytes) return false;
  for (const std::size_t at : {100U, 108U, 116U, 124U, 136U}) {
    if (!tar_number(head.substr(at, at < 124 ? 8 : 12))) return false;
  }
  std::string block(head.substr(0, kSignatureBytes));
  block.replace(148, 8, 8, ' ');
  std::int64_t sum = 0;
  std::int64_t high_bytes = 0;
  for (const char byte : block) {
    sum += static_cast<unsigned char>(byte);
    high_bytes += static_cast<unsigned char>(byte) / 128;
  }
  const auto recorded = tar_number(head.substr(148, 8));
  return recorded == sum || recorded == std::abs(sum - 256 * high_bytes);
}

// In a way that we cannot undo.
bool is_compressed(std::string_view name, std::string_view head) {
  // The length of a safetensors header can look like any short signature.
  if (head.size() > 8 && head.substr(4, 5) == "\0\0\0\0{"sv) return false;
  const auto starts = [&](std::string_view signature) { return head.starts_with(signature); };
  constexpr std::string_view kSignatures[] = {"BZh", "\xFD\x37zXZ", "\x04\x22\x4D\x18",
                                              "7z\xBC\xAF\x27\x1C", "Rar!\x1A\x07"};
  // Raw data and the chunks of arrays start like these too often to go by them alone.
  constexpr std::string_view kWeakSignatures[] = {"ZF0x", "\x5D\0\0"sv};
  return std::ranges::any_of(kSignatures, starts) ||
         (std::ranges::any_of(kWeakSignatures, starts) &&
          (is_pickle_name(name) || is_checkpoint_name(name) ||
           ends_with_any(name, {".z", ".lzma"})));
}

}  // namespace

std::string head_at(const Source& file, std::uint64_t at) {
  return read_string(file, at, std::min<std::uint64_t>(kSignatureBytes, file.size() - at));
}

bool is_pickle_name(std::string_view name) {
  // macOS keeps the attributes of a file in one whose name starts so.
  return !name.starts_with("._") &&
         (name == "pickled_data" || ends_with_any(name, {".pkl", ".pickle", ".joblib", ".dill",
                                                         ".debug_pkl", ".pdiparams.info"}));
}

bool is_code_name(std::string_view name) {
  return !name.starts_with("._") && ends_with_any(name, {".py", ".pyc", ".pyw", ".pyd", ".so"});
}

std::string_view program_marked_by(std::string_view record) {
  const std::string name = base_name(record);
  if (name == "constants.pkl") return kTorchScript;
  // Loading one evaluates the text of its guards and shapes.
  return name == "archive_format" || name == "serialized_exported_program.json" ? kExportedProgram
                                                                                : "";
}

std::string_view opaque_archive_kind(std::string_view name, std::string_view head) {
  // What is named like a pickle is loaded as one, and the first name in a tar can be a pickle.
  if (has_tar_header(head) && (!starts_like_tar(head) || is_pickle_name(name)))
    return "a tar archive";
  // Tokenizers come with compressed vocabularies.
  const bool is_table =
      ends_with_any(name.substr(0, name.rfind('.')), {".txt", ".json", ".jsonl", ".csv", ".tsv"});
  return is_compressed(name, head) && !is_table ? "compressed" : "";
}

}  // namespace ckpt
