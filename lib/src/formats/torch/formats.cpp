#include "formats/torch/formats.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/annotations.h"
#include "formats/common/rank_pieces.h"
#include "formats/torch/containers.h"
#include "formats/torch/exported.h"
#include "formats/torch/unpacked.h"
#include "formats/torch/writing.h"
#include "model/expect.h"

namespace ckpt {
namespace {

constexpr std::string_view kVersionKey = "pytext_serialization_version";
constexpr std::int64_t kLatestVersion = 3;
constexpr std::string_view kSnapshotKeys[] = {"data_state", "config_json", "model_state",
                                              kVersionKey,  "tensorizers", "training_state"};

bool is_snapshot(const Contents& contents) {
  return contents.graph.find(contents.root, "config_json") != kAbsent &&
         contents.graph.find(contents.root, "model_state") != kAbsent;
}

// The first version is known by having no number.
std::int64_t snapshot_version(const Contents& contents) {
  const Value version = contents.graph.find(contents.root, kVersionKey);
  return version == kAbsent ? 1 : expect_integer(contents.graph, version, kVersionKey);
}

void describe_snapshot(Contents& contents) {
  std::vector<std::string> parts;
  for (const std::string_view key : kSnapshotKeys) {
    const Value part = contents.graph.find(contents.root, key);
    if (key != kVersionKey && part != kAbsent && !contents.graph.is(part, Kind::none))
      parts.emplace_back(key);
  }
  contents.format = "pytext";
  contents.properties.emplace_back("version", std::to_string(snapshot_version(contents)));
  contents.properties.emplace_back("parts", join(parts, ", "));
}

// Any folder may have a `data.pkl`, but torch needs a record of the version too.
bool is_zipped_folder(const Input& input, const ZipArchive& zip) {
  return input.has_suffix(".zip") && std::ranges::none_of(zip.members(), [](const ZipMember& each) {
           return each.name.ends_with("/version");
         });
}

Evidence probe(Input& input) {
  if (input.is_folder())
    return is_unpacked_torch_file(input.folder()) ? Evidence::content : Evidence::none;
  const ZipArchive* zip = input.zip();
  const bool found = zip == nullptr ? starts_like_legacy_stream(input.head())
                                    : is_exported_archive(*zip) ||
                                          (is_torch_zip(*zip) && !is_zipped_folder(input, *zip));
  return found ? Evidence::content : Evidence::none;
}

Contents read_container(Input& input) {
  if (input.is_folder() && is_unpacked_torch_file(input.folder()))
    return read_torch_zip(unpacked_records(input.folder()));
  if (const ZipArchive* zip = input.zip())
    return is_exported_archive(*zip) ? read_exported_archive(*zip) : read_torch_zip(*zip);
  const SourcePtr& file = input.file();
  if (!starts_like_legacy_stream(input.head()))
    fail_unsupported("this is neither torch's zip nor its legacy stream");
  return read_legacy_stream(file);
}

Contents read(Input& input) {
  Contents contents = read_container(input);
  warn_of_rank_pieces(contents);
  if (input.options().format != "torch" && is_snapshot(contents)) describe_snapshot(contents);
  return contents;
}

Contents read_snapshot(Input& input) {
  Contents contents = read(input);
  if (!is_snapshot(contents))
    fail_unsupported(
        "this torch file is not a PyText snapshot: it lacks config_json or model_state");
  return contents;
}

// PyText's last loader needs all six keys, and fails on version 2.
std::optional<Contents> as_latest_snapshot(const Contents& contents, const WriteRequest& request) {
  const auto part = [&](std::string_view key) { return contents.graph.find(contents.root, key); };
  if (!contents.graph.is(part("model_state"), Kind::dict) ||
      !contents.graph.is(part("config_json"), Kind::dict)) {
    fail_unsupported("a PyText snapshot needs the dicts model_state and config_json",
                     Remedy{"save the item model_state=WEIGHTS with",
                            {{Option::set, "config_json=@config.json"}},
                            ""});
  }
  const std::int64_t version = snapshot_version(contents);
  if (version > kLatestVersion)
    fail_unsupported("PyText snapshot version {} is newer than {}", version, kLatestVersion);
  const bool complete = std::none_of(std::begin(kSnapshotKeys), std::end(kSnapshotKeys),
                                     [&](std::string_view key) { return part(key) == kAbsent; });
  if (complete && version == kLatestVersion) return std::nullopt;
  if (contents.format == "pytext") {
    request.warnings.push_back(
        {"upgraded", "",
         fmt::format("the version {} snapshot is written as version 3, with all six keys",
                     version)});
  }
  Contents latest = contents;
  Graph& graph = latest.graph;
  latest.root = graph.add_dict();
  for (const std::string_view key : kSnapshotKeys) {
    graph.insert(latest.root, key,
                 key == kVersionKey     ? graph.add_integer(kLatestVersion)
                 : part(key) != kAbsent ? part(key)
                                        : graph.add_none());
  }
  graph.for_each_entry(contents.root, [&](Value key, Value value) {
    if (std::find(std::begin(kSnapshotKeys), std::end(kSnapshotKeys), graph.text(key)) ==
        std::end(kSnapshotKeys)) {
      graph.insert(latest.root, key, value);
    }
  });
  return latest;
}

// The keys that PyText looks up in a snapshot of this version, and would not find.
std::vector<std::string> missing_snapshot_keys(const Contents& contents) {
  const Graph& graph = contents.graph;
  const auto has = [&](std::string_view key) { return graph.find(contents.root, key) != kAbsent; };
  // Without these it is no longer meant as a snapshot.
  if (!has(kVersionKey) && !(contents.format == "pytext" && has("config_json"))) return {};
  const Value number = graph.find(contents.root, kVersionKey);
  const std::int64_t version = graph.is(number, Kind::integer)               ? graph.integer(number)
                               : has("tensorizers") || has("training_state") ? 3
                                                                             : 1;
  std::vector<std::string> keys = {"data_state", "config_json", "model_state"};
  if (version >= 2) keys.insert(keys.end(), {std::string(kVersionKey), "tensorizers"});
  if (version >= 3) keys.emplace_back("training_state");
  std::erase_if(keys, has);
  return keys;
}

void warn_of_incomplete_snapshot(const Contents& contents, const WriteRequest& request) {
  const std::vector<std::string> keys = missing_snapshot_keys(contents);
  if (keys.empty()) return;
  request.warnings.push_back(
      make_warning("snapshot-incomplete", "",
                   say("PyText needs {} to load this snapshot", quote_some(keys, keys.size()),
                       with({{Option::to, "pytext"}},
                            "writes every key, with None for a part that is left out"))));
}

Abilities abilities() {
  std::vector<DType> dtypes(all_dtypes().begin(), all_dtypes().end());
  std::erase_if(dtypes, [](DType dtype) {
    return bit_width(dtype) < 8 && family(dtype) != Family::quantized;
  });
  return {
      .structure = Structure::python_objects,
      .dtypes = std::move(dtypes),
      .layouts = {Layout::dense, Layout::quantized, Layout::sparse, Layout::nested, Layout::meta},
      .shares_ties = true,
      .keeps_attachments = true,
      .needs_distinct_names = false};
}

}  // namespace

Format torch_format() {
  return {.name = "torch",
          .description = "the zip of torch.save; legacy files and TorchScript are read too",
          .suffixes = {".pt", ".pth", ".bin", ".ckpt"},
          .other_suffixes = {".pth.tar", ".pt2", ".nemo"},
          .framework = Framework::torch,
          .abilities = abilities(),
          .protocols = {2},
          .options = {Option::protocol},
          .keeps = {&kKeepStrides, &kBareStorage},
          .model_file = "pytorch_model.bin",
          .probe = probe,
          .read = read,
          .add_warnings = warn_of_incomplete_snapshot,
          .write = write_torch};
}

Format pytext_format() {
  return {.name = "pytext",
          .description = "a torch file holding PyText's snapshot",
          .other_suffixes = {".pt"},
          .framework = Framework::torch,
          .abilities = abilities(),
          .protocols = {2},
          .options = {Option::protocol},
          .keeps = {&kKeepStrides, &kBareStorage},
          .needs_more_than_values = true,
          // Only reading a torch file tells whether it is one, so that reader says so.
          .probe = [](Input&) { return Evidence::none; },
          .read = read_snapshot,
          .adapt = as_latest_snapshot,
          .write = write_torch};
}

}  // namespace ckpt
