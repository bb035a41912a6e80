#include "formats/registry.h"

#include <atomic>

#include "base/error.h"
#include "base/suggestion.h"
#include "base/text.h"
#include "ckpt/files.h"
#include "formats/common/shards/shards.h"
#include "formats/common/unrecognised.h"
#include "formats/dcp/formats.h"
#include "formats/deepspeed/format.h"
#include "formats/flax/format.h"
#include "formats/gguf/format.h"
#include "formats/keras/format.h"
#include "formats/model_folder/format.h"
#include "formats/model_folder/reading.h"
#include "formats/numpy/formats.h"
#include "formats/oneflow/formats.h"
#include "formats/oneflow/libai.h"
#include "formats/oneflow/spec.h"
#include "formats/orbax/format.h"
#include "formats/paddle/formats.h"
#include "formats/paddle/names.h"
#include "formats/safetensors/format.h"
#include "formats/tensorflow/format.h"
#include "formats/torch/formats.h"
#include "formats/torch_ranks/format.h"
#include "formats/wrappers/reading.h"
#include "runtime/job.h"
#include "storage/location.h"
#include "storage/opened_files.h"

namespace ckpt {
namespace {

// Never destroyed: pending saves use it while the program exits. And it has no guard, which a
// forked child could find taken.
constinit std::atomic<const std::vector<Format>*> format_list = nullptr;

struct Claim {
  const Format* format = nullptr;
  Evidence evidence = Evidence::none;
};

Claim best_claim(Input& input) {
  OpenedFiles probed;  // What a probe only looks at is no part of the checkpoint.
  // These go by a file's name, and its bytes would only mislead the others.
  for (const Format& format : all_formats()) {
    if (format.owns_name != nullptr && input.is_file() && format.owns_name(input.name()))
      return {&format, Evidence::content};
  }
  Claim best;
  for (const Format& format : all_formats()) {
    const Evidence evidence = format.probe(input);
    if (evidence > best.evidence) best = {&format, evidence};
  }
  return best;
}

/// Formats read their parts through `read_contents` again, and a file can name itself as a part.
class PartGuard {
 public:
  PartGuard() {
    constexpr int kDeepest = 10;
    if (depth() == kDeepest) fail_damaged("its files name each other as their parts");
    ++depth();
  }
  PartGuard(const PartGuard&) = delete;
  PartGuard& operator=(const PartGuard&) = delete;
  ~PartGuard() { --depth(); }

 private:
  static int& depth() {
    thread_local int parts = 0;
    return parts;
  }
};

// A pickle spells each tensor with some twenty values, which are of no use once it is lifted. Two
// checkpoints with all those would not fit the memory bound.
void free_spelling(Contents& contents) {
  constexpr std::size_t kWorthFreeing = 500'000;
  if (contents.graph.size() < kWorthFreeing) return;
  std::size_t in_use = 0;
  contents.graph.for_each_reachable(contents.root, [&](Value) { ++in_use; });
  if (in_use < contents.graph.size() / 4)
    contents.graph.compact({&contents.root, &contents.attachments, &contents.code});
}

}  // namespace

const std::vector<Format>& all_formats() {
  const std::vector<Format>* first = format_list.load();
  if (first != nullptr) return *first;
  const auto* list = new std::vector<Format>{
      oneflow_dir_format(),   oneflow_external_format(),
      oneflow_file_format(),  oneflow_graph_format(),
      paddle_format(),        paddle_static_format(),
      paddle_binary_format(), pickle_format(),
      torch_format(),         pytext_format(),
      safetensors_format(),   npz_format(),
      npy_format(),           torch_dcp_format(),
      paddle_dcp_format(),    hf_format(),
      deepspeed_format(),     torch_ranks_format(),
      gguf_format(),          flax_format(),
      orbax_format(),         tensorflow_format(),
      keras_format(),
  };
  if (format_list.compare_exchange_strong(first, list)) return *list;
  delete list;
  return *first;
}

const Format& format_named(std::string_view name) {
  std::vector<std::string> names;
  for (const Format& format : all_formats()) {
    if (format.name == lowercase(name)) return format;
    names.emplace_back(format.name);
  }
  // A suffix, such as `pt`, stands for its format.
  std::string_view meant = name;
  const std::string suffix = (name.starts_with('.') ? "" : ".") + lowercase(name);
  for (const Format& format : all_formats()) {
    if (std::ranges::find(format.suffixes, suffix) != format.suffixes.end()) meant = format.name;
  }
  fail_usage("{} is not a format; {}", quote(name),
             did_you_mean(meant, names, "the formats are " + join(names, ", ")));
}

std::vector<const Format*> model_folder_formats() {
  return {&format_named("safetensors"), &format_named("torch"), &format_named("paddle")};
}

const Format& default_run_format() {
  return format_named("torch");
}

Contents read_input(Input& input) {
  const PartGuard guard;
  refuse_failed_download(input);
  if (std::optional<Contents> contents = read_wrapped(input)) return std::move(*contents);
  const std::string& forced = input.options().format;
  const Claim claim = forced.empty() ? best_claim(input) : Claim{&format_named(forced)};
  const bool may_be_sharded =
      forced.empty() ? claim.evidence < Evidence::content : !claim.format->model_file.empty();
  if (may_be_sharded) {
    std::optional<Contents> contents = input.is_folder()
                                           ? read_model_folder(input.folder(), input.options())
                                           : read_sharded(input);
    if (contents) return std::move(*contents);
  }
  if (claim.format == nullptr) {
    if (auto contents = read_libai_folder(input)) return std::move(*contents);
    fail_unrecognised(input);
  }
  Contents contents = claim.format->read(input);
  if (contents.format.empty()) contents.format = claim.format->name;
  return contents;
}

Evidence evidence_for(Input& input) {
  return best_claim(input).evidence;
}

Contents read_contents(const Location& location, const OpenOptions& options) {
  const std::string shown = location.is_standard_input() ? "standard input" : location.path;
  return in_file(shown, [&] {
    Contents contents = [&] {
      Input input(location, options);
      return read_input(input);
    }();
    contents.path = shown;
    free_spelling(contents);
    use_paddle_names(contents, options.paddle_names);
    return contents;
  });
}

Contents read_contents(const std::string& path, const OpenOptions& options) {
  const JobScope scope{Runtime()};
  // Mistakes in the options are reported whatever the input turns out to be.
  if (!options.format.empty()) format_named(options.format);
  plain_path(options.program);
  if (!options.spec.empty() && resolve(options.spec).type() != PathType::other)
    read_spec(options.spec);
  Contents contents;
  open_together([&] {
    contents = {};  // Those of an earlier attempt.
    contents = read_contents(resolve(path), options);
  });
  warn_if_one_shard(contents);
  find_model_folder(contents, resolve(path), options);
  return contents;
}

bool has_format_suffix(std::string_view name) {
  const auto ends_it = [&](std::string_view suffix) { return name.ends_with(suffix); };
  return std::ranges::any_of(all_formats(), [&](const Format& format) {
    return std::ranges::any_of(format.suffixes, ends_it) ||
           std::ranges::any_of(format.other_suffixes, ends_it);
  });
}

bool is_marker_name(std::string_view name) {
  return !name.empty() && std::ranges::any_of(all_formats(), [&](const Format& format) {
    return format.folder.marker == name;
  });
}

ExtraFormat::ExtraFormat(Format format) : longer_list_(all_formats()) {
  longer_list_.push_back(std::move(format));
  previous_ = format_list.exchange(&longer_list_);
}

ExtraFormat::~ExtraFormat() {
  format_list = previous_;
}

}  // namespace ckpt
