#include "check/manifest.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "check/value_digests.h"
#include "checkpoint/findings.h"
#include "codecs/json.h"
#include "model/expect.h"
#include "model/facts/digest.h"
#include "storage/location.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

constexpr std::string_view kVersionKey = "ckpt_manifest";
constexpr int kVersion = 1;

std::string read_digest(const Graph& json, Value value) {
  std::string digest = lowercase(expect_string(json, value, "its \"digest\""));
  if (digest.size() != 32 || !from_hex(digest))
    fail_damaged("its \"digest\" is not 32 hexadecimal digits");
  return digest;
}

Description read_entry(const Graph& json, Value entry) {
  expect_dict(json, entry, "its entry");
  const std::string digest = read_digest(json, json.find(entry, "digest"));
  const Value layout = json.find(entry, "layout");
  const std::string_view dtype = expect_string(json, json.find(entry, "dtype"), "its \"dtype\"");
  return {
      {std::string(layout == kAbsent ? to_string(parse_dtype(dtype)) : dtype),
       expect_shape(json, json.find(entry, "shape"), "its \"shape\""),
       std::string(layout == kAbsent ? "dense" : expect_string(json, layout, "its \"layout\""))},
      digest};
}

// A quantized tensor's scale and zero point are plain values, but as much its data as its integers.
std::string with_plain_details(const Graph& graph, Value details, const std::string& digest) {
  std::string text = digest;
  for_each_leaf(graph, details, [&](const std::string& name, Value value) {
    if (!graph.is(value, Kind::tensor))
      text += fmt::format("\n{}={}", name, canonical_text(graph, value));
  });
  return digest_of(text).hex();
}

std::optional<Manifest::Digests> read_digests(const Graph& json, Value root, std::string_view key) {
  if (json.find(root, key) == kAbsent) return std::nullopt;
  Manifest::Digests digests;
  json.for_each_entry(expect_dict(json, json.find(root, key), fmt::format("\"{}\"", key)),
                      [&](Value name, Value digest) {
                        digests.emplace(json.text(name), in_tensor(json.text(name), [&] {
                                          return read_digest(json, digest);
                                        }));
                      });
  return digests;
}

// A run's manifest always has the member, which tells it from one that records only tensors.
void write_digests(std::string_view key, const std::optional<Manifest::Digests>& digests,
                   bool even_if_empty, JsonWriter& json) {
  if (!digests || (digests->empty() && !even_if_empty)) return;
  json.key(key).begin_object(JsonLayout::line_each);
  for (const auto& [name, digest] : *digests) json.member(name, digest);
  json.end();
}

void compare_digests(const std::optional<Manifest::Digests>& recorded,
                     const Manifest::Digests& actual, bool of_run, std::string_view what,
                     VerifyReport& report) {
  const Manifest::Digests wanted = recorded.value_or(Manifest::Digests{});
  if (wanted.empty() != actual.empty() && !(of_run && recorded)) {
    report.warnings.push_back({"not-compared", "",
                               fmt::format("not compared, since only the {} has {}",
                                           actual.empty() ? "manifest" : "checkpoint", what)});
    return;
  }
  for (const auto& [name, digest] : wanted) {
    const auto found = actual.find(name);
    if (found == actual.end()) {
      report.findings.push_back({"missing", name, fmt::format("it should have {}", what)});
    } else if (found->second != digest) {
      report.findings.push_back({"checksum", name, fmt::format("its {} have changed", what)});
    }
  }
  for (const auto& entry : actual) {
    if (!wanted.contains(entry.first))
      report.findings.push_back(
          {"unexpected", entry.first, fmt::format("it should have no {}", what)});
  }
}

// A checkpoint's header may mention the key too, but does not start like JSON.
bool starts_like_manifest(std::string head) {
  std::erase(head, '\0');  // Of UTF-16.
  const std::size_t start = head.find_first_not_of("\xEF\xBB\xBF\xFF\xFE \t\r\n");
  return start != std::string::npos && head[start] == '{' &&
         head.find(fmt::format("\"{}\"", kVersionKey)) != std::string::npos;
}

}  // namespace

Manifest make_manifest(const Contents& contents, const std::vector<Named>& tensors,
                       const std::vector<Scan>& scans, const Runtime& runtime) {
  Manifest manifest;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::string& name = tensors[i].name;
    const TensorNode& tensor = contents.graph.tensor(tensors[i].value);
    if (tensor.layout == Layout::untyped)
      fail_usage("the dtype and shape of {} are unknown", quote(name), describe_with_spec());
    if (!is_utf8(name))
      fail_unsupported("a manifest cannot hold the name {}, which is not UTF-8", quote(name),
                       use({Option::rename}));
    Description entry{facts_of(contents.graph, tensors[i].value), scans[i].digest};
    if (tensor.details != kAbsent)
      entry.digest = with_plain_details(contents.graph, tensor.details, entry.digest);
    if (!manifest.tensors.emplace(name, std::move(entry)).second) {
      fail_usage("two tensors are named {}, so a manifest cannot tell them apart", quote(name));
    }
  }
  ValueDigests digests = digest_values(contents, runtime);
  manifest.values = std::move(digests.values);
  manifest.traits = std::move(digests.traits);
  return manifest;
}

Manifest make_manifest(const Contents& contents, const Runtime& runtime) {
  const std::vector<Named> tensors = tensors_with_details(contents.graph, contents.root);
  const std::vector<Scan> scans = scan_tensors(contents.graph, tensors, {.digests = true}, runtime);
  for (std::size_t i = 0; i < scans.size(); ++i) {
    if (!scans[i].damage.empty())
      throw Error(ErrorKind::damaged, scans[i].damage, contents.path, tensors[i].name);
  }
  return make_manifest(contents, tensors, scans, runtime);
}

// One line for each tensor, sorted by name, so that a diff shows just those that changed.
std::string manifest_text(const Manifest& manifest, std::string_view run_member) {
  const bool of_run = !run_member.empty();
  JsonWriter json;
  json.begin_object(JsonLayout::line_each).member(kVersionKey, kVersion);
  if (of_run) json.key("run").raw(run_member);
  json.key("tensors").begin_object(JsonLayout::line_each);
  for (const auto& [name, entry] : manifest.tensors) {
    const TensorFacts& facts = entry.facts;
    json.key(name).begin_object().member("digest", entry.digest).member("dtype", facts.dtype);
    if (facts.layout != "dense") json.member("layout", facts.layout);
    json.member("shape", facts.shape.value_or(Shape{})).end();
  }
  json.end();
  write_digests("values", manifest.values, of_run, json);
  write_digests("traits", manifest.traits, of_run, json);
  return json.end().finish() + '\n';
}

Manifest read_manifest(const std::string& path) {
  return in_user_file(path, [&] {
    Graph json;
    const Value root = parse_json(json, read_text_file(path));
    if (json.find(root, kVersionKey) == kAbsent)
      fail_usage("this is not a manifest: it has no \"{}\" version", kVersionKey);
    const std::int64_t version =
        expect_integer(json, json.find(root, kVersionKey), "the manifest's version");
    if (version != kVersion)
      fail_unsupported("manifest version {} is not known to this ckpt, which reads version {}",
                       version, kVersion);
    Manifest manifest;
    json.for_each_entry(
        expect_dict(json, json.find(root, "tensors"), "\"tensors\""), [&](Value key, Value entry) {
          manifest.tensors.emplace(
              json.text(key), in_tensor(json.text(key), [&] { return read_entry(json, entry); }));
        });
    manifest.values = read_digests(json, root, "values");
    manifest.traits = read_digests(json, root, "traits");
    manifest.of_run = json.find(root, "run") != kAbsent;
    return manifest;
  });
}

void compare_manifests(const Manifest& recorded, const Manifest& actual, VerifyReport& report) {
  append_findings(report.findings, compare_descriptions(recorded.tensors, actual.tensors));
  compare_digests(recorded.values, actual.values.value(), recorded.of_run, "plain values", report);
  compare_digests(recorded.traits, actual.traits.value(), recorded.of_run,
                  "classes, keys or attributes", report);
  const bool has_values = recorded.values && !recorded.values->empty() && !actual.values->empty();
  if (recorded.tensors.empty() && actual.tensors.empty() && !has_values)
    report.findings.push_back({"empty", "", "there is nothing to compare"});
}

std::string ManifestOutput::target_of(const std::string& path, bool force) {
  if (path == kStandardStream || path.ends_with('/'))
    fail_usage("a manifest is written to a file, and {} is not one", quote(path));
  std::string target = target_path(path);
  const Location location = resolve(target);
  const PathType type = location.type();
  if (type == PathType::missing) return target;
  if (type != PathType::file)
    throw Error(ErrorKind::usage, "this is not a file, so the manifest cannot go there", path);
  const SourcePtr file = location.open();
  const std::string head = read_string(*file, 0, std::min<std::uint64_t>(file->size(), 256));
  if (!force && !head.empty() && !starts_like_manifest(head)) {
    throw Error(ErrorKind::usage, "already exists and is not a manifest, so it is not replaced",
                path);
  }
  return target;
}

ManifestOutput::ManifestOutput(const std::string& path, bool force, bool flush)
    : force_(force), file_(target_of(path, force), flush) {}

void ManifestOutput::stage(const Manifest& manifest) {
  file_.stage(manifest_text(manifest));
}

std::vector<Warning> ManifestOutput::commit() {
  target_of(file_.path(), force_);  // Something else may have been put there by now.
  return file_.commit();
}

}  // namespace ckpt
