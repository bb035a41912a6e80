#include "formats/wrappers/names.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "codecs/archives/compression.h"
#include "formats/registry.h"
#include "storage/path.h"

namespace ckpt {

bool is_archive_name(std::string_view name) {
  const std::string plain = lowercase(without_compression_suffix(name));
  return plain.ends_with(".zip") || plain.ends_with(".tar");
}

bool is_model_archive_name(std::string_view name) {
  constexpr std::string_view kWords[] = {"model", "checkpoint", "ckpt", "weights"};
  const std::string lower = lowercase(name);
  return is_archive_name(name) &&
         std::ranges::any_of(kWords, [&](auto word) { return lower.find(word) != lower.npos; });
}

bool is_named_checkpoint_or_archive(std::string_view name) {
  return has_format_suffix(without_compression_suffix(name)) || is_archive_name(name);
}

// `.zip` and `.tar` pass: a torch file is a zip, and is called `.tar` by an old habit.
void refuse_wrapped_output(const std::string& path) {
  const std::string name = path.ends_with('/') ? "" : base_name(path);
  const std::string suffix = lowercase(name.substr(std::min(name.rfind('.'), name.size())));
  constexpr std::string_view kOthers[] = {".bz2", ".xz", ".lz4", ".lzma", ".7z", ".rar"};
  if (without_compression_suffix(name) != name || std::ranges::count(kOthers, suffix) > 0) {
    fail_usage(
        "the name ends in {}, but ckpt does not compress; leave that out, or write to '-' and pipe "
        "it into a compressor",
        suffix);
  }
  if (suffix == ".nemo" || suffix == ".pt2")
    fail_usage("a {} archive holds more than weights, and ckpt does not write one", suffix);
}

}  // namespace ckpt
