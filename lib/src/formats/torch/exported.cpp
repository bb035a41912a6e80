#include "formats/torch/exported.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "codecs/json.h"
#include "formats/common/pickled.h"
#include "formats/torch/containers.h"
#include "formats/torch/exported_tensors.h"
#include "model/expect.h"
#include "model/glob.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

constexpr std::string_view kRootlessProgram = "serialized_exported_program.json";

// The folder that the records are in, with its slash.
std::optional<std::string> exported_root(const ZipArchive& zip) {
  if (zip.find(kRootlessProgram) != nullptr) return "";
  for (const ZipMember& member : zip.members()) {
    std::string root = member.name.substr(0, member.name.find('/') + 1);
    if (zip.find(root + "archive_format") != nullptr) return root;
  }
  return std::nullopt;
}

// The graph, its sample inputs, and what torch writes for its own use.
bool is_export_bookkeeping(std::string_view name) {
  constexpr std::string_view kGlobs[] = {"archive_format",     "archive_version",
                                         "byteorder",          "version",
                                         ".data/version",      ".data/serialization_id",
                                         ".storage_alignment", ".format_version",
                                         "models/*.json",      "data/sample_inputs/*",
                                         kRootlessProgram,     "serialized_example_inputs.pt"};
  return std::ranges::any_of(kGlobs, [&](auto glob) { return glob_matches(glob, name); });
}

class ExportedArchive {
 public:
  ExportedArchive(const ZipArchive& zip, std::string root) : zip_(zip), root_(std::move(root)) {}

  Contents read() && {
    contents_.framework = Framework::torch;
    contents_.just_weights = true;
    contents_.properties.emplace_back("container", "torch.export");
    contents_.root = has(kRootlessProgram) ? read_rootless_program() : read_programs();
    account_for_records();
    const Checksums own = zip_.checksums();
    contents_.checksums.insert(contents_.checksums.end(), own.begin(), own.end());
    return std::move(contents_);
  }

 private:
  bool has(std::string_view name) const { return zip_.find(root_ + std::string(name)) != nullptr; }

  const ZipMember& record(const std::string& name) {
    const ZipMember* member = zip_.find(root_ + name);
    if (member == nullptr) fail_damaged("the record {} is missing", quote(root_ + name));
    used_.insert(member);
    return *member;
  }

  std::string text_of(const std::string& name) {
    const ZipMember& member = record(name);
    member.require_modest_inflation();
    member.check();
    return read_text(*member.data);
  }

  // What the records that start and end so have in between.
  std::set<std::string> names_between(const std::string& start, std::string_view end) const {
    std::set<std::string> names;
    for (const ZipMember& member : zip_.members()) {
      if (member.name.starts_with(root_ + start) && member.name.ends_with(end))
        names.insert(without_suffix(member.name.substr(root_.size() + start.size()), end));
    }
    return names;
  }

  Value begin_program() {
    names_.clear();
    return program_ = graph_.add_dict();
  }

  void add(std::string_view name, Value value) {
    if (!names_.emplace(name).second) fail_damaged("two weights are named {}", quote(name));
    graph_.insert(program_, name, value);
  }

  // Up to torch 2.7. The earliest releases called the same records JSON.
  Value read_rootless_program() {
    const Value program = begin_program();
    for (const std::string stem : {"serialized_state_dict", "serialized_constants"}) {
      std::string name = stem + ".json";
      if (!has(name)) name = stem + ".pt";
      if (has(name) || stem.ends_with("dict")) add_saved_dict(name);
    }
    return program;
  }

  Value read_programs() {
    if (const std::string kind = text_of("archive_format"); trim(kind) != "pt2")
      fail_unsupported("the archive's format is {}, and not pt2", quote(kind));
    if (const std::string version = text_of("archive_version"); trim(version) != "0")
      fail_unsupported("version {} of the pt2 archive is newer than 0", quote(version));
    const std::string order(has("byteorder") ? trim(text_of("byteorder")) : "little");
    if (order != "little" && order != "big") fail_damaged("{} is not a byte order", quote(order));
    is_big_endian_ = order == "big";

    std::map<std::string, Value> programs;
    for (const std::string& name : names_between("models/", ".json")) {
      programs[name] = begin_program();
      add_payloads("weights", name);
      add_payloads("constants", name);
    }
    for (const std::string& name : names_between("data/aotinductor/", "/weights_config.json")) {
      if (programs.contains(name)) continue;
      programs[name] = begin_program();
      add_compiled_programs_weights(name);
    }
    if (programs.empty() && !names_between("data/aotinductor/", "").empty()) {
      fail_unsupported(
          "this is an AOTInductor package with the weights compiled into its library, which ckpt "
          "does not read; save the program with torch.export.save");
    }
    if (programs.empty()) fail_damaged("the pt2 archive holds no program");
    if (programs.size() == 1) return programs.begin()->second;
    const Value all = graph_.add_dict();
    for (const auto& [name, program] : programs) graph_.insert(all, name, program);
    return all;
  }

  // A record that is a whole file of `torch.save`.
  Value saved_value(const std::string& name) {
    if (const auto found = saved_.find(name); found != saved_.end()) return found->second;
    const SourcePtr& file = record(name).data;
    try {
      const bool is_zip = ZipArchive::starts_like_zip(
          read_string(*file, 0, std::min<std::uint64_t>(file->size(), 4)));
      return saved_[name] = contents_.absorb(is_zip ? read_torch_zip(ZipArchive(file))
                                                    : read_legacy_stream(file));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::io) throw;
      fail_at(error.kind(), say("in the record {}: {}", quote(name), cause_of(error)), {},
              error.name(), error.code());
    }
  }

  void add_saved_dict(const std::string& name) {
    if (record(name).data->size() == 0) return;
    const Value dict = expect_dict(graph_, saved_value(name), "a program's state dict");
    graph_.for_each_entry(dict, [&](Value key, Value value) {
      add(expect_string(graph_, key, "a weight's name"), value);
    });
  }

  // `kind` is "weights" or "constants".
  void add_payloads(std::string_view kind, const std::string& program) {
    const std::string folder = fmt::format("data/{}/", kind);
    if (has(folder + program + ".pt")) return add_saved_dict(folder + program + ".pt");
    Graph json;
    const Value root =
        parse_json(json, text_of(fmt::format("{}{}_{}_config.json", folder, program, kind)));
    const Value config = expect_dict(json, json.find(root, "config"), "a program's config");
    json.for_each_entry(config, [&](Value key, Value payload) {
      in_tensor(json.text(key), [&] { add_payload(folder, json, json.text(key), payload); });
    });
  }

  void add_payload(const std::string& folder, const Graph& json, std::string_view name,
                   Value payload) {
    const std::string path =
        folder + std::string(expect_string(json, json.find(payload, "path_name"), "its path_name"));
    const Value meta = json.find(payload, "tensor_meta");
    if (!expect_flag(json, json.find(payload, "use_pickle"), "its use_pickle")) {
      const Value tensor = tensors_.add_raw(record(path).data, json, meta, is_big_endian_);
      graph_.tensor(tensor).parameter =
          expect_flag(json, json.find(payload, "is_param"), "its is_param");
      add(name, tensor);
    } else if (json.is(meta, Kind::dict)) {
      add(name, saved_value(path));
    } else {
      record(path);
      objects_.emplace_back(name);
    }
  }

  // Each is [record, shape, strides, offset], a view of the storage of a saved tensor.
  void add_compiled_programs_weights(const std::string& program) {
    Graph json;
    const Value root =
        parse_json(json, text_of(fmt::format("data/aotinductor/{}/weights_config.json", program)));
    json.for_each_entry(expect_dict(json, root, "a program's config"), [&](Value key, Value place) {
      const std::span<const Value> fields = expect_sequence(json, place, "a weight's place", 4);
      const Value whole = saved_value(
          fmt::format("data/weights/{}", expect_string(json, fields[0], "a weight's record")));
      if (!graph_.is(whole, Kind::tensor) || graph_.tensor(whole).layout != Layout::dense)
        fail_unsupported("the weight {} is not a dense tensor", quote(json.text(key)));
      Tensor view = graph_.tensor(whole).view;
      view.shape = expect_shape(json, fields[1], "a weight's shape");
      view.strides = expect_shape(json, fields[2], "a weight's strides");
      view.offset = expect_integer(json, fields[3], "a weight's offset");
      add(json.text(key), tensors_.add_view(std::move(view)));
    });
  }

  void account_for_records() {
    std::vector<std::string> others;
    for (const ZipMember& member : zip_.members()) {
      if (!used_.contains(&member) && !(member.name.starts_with(root_) &&
                                        is_export_bookkeeping(member.name.substr(root_.size()))))
        others.push_back(member.name);
    }
    if (!others.empty()) {
      contents_.warn("stray-file", others[0],
                     say("records that no weight uses are left behind: {}", quote_some(others)));
    }
    if (!objects_.empty()) {
      contents_.warn(
          "record-left-behind", objects_[0],
          say("constants that are no tensors are left behind: {}", quote_some(objects_)));
    }
    warn_of_unread_bytes(contents_, zip_);
  }

  const ZipArchive& zip_;
  std::string root_;
  Contents contents_;
  Graph& graph_ = contents_.graph;
  ExportedTensors tensors_{contents_};
  bool is_big_endian_ = false;
  Value program_ = kAbsent;
  std::set<std::string> names_;  // In `program_`.
  std::set<const ZipMember*> used_;
  std::vector<std::string> objects_;
  std::map<std::string, Value> saved_;  // It keeps tied tensors tied.
};

}  // namespace

bool is_exported_archive(const ZipArchive& zip) {
  return exported_root(zip).has_value();
}

Contents read_exported_archive(const ZipArchive& zip) {
  return ExportedArchive(zip, exported_root(zip).value()).read();
}

}  // namespace ckpt
