#include "fuzz/targets.h"

#include <filesystem>
#include <fstream>
#include <iomanip>
#include <sstream>
#include <stdexcept>

#include "base/text.h"
#include "check/safety/safety.h"
#include "ckpt/inspect.h"
#include "ckpt/items.h"
#include "ckpt/run.h"
#include "ckpt/transform.h"
#include "ckpt/verify.h"
#include "fuzz/bundle_index.h"
#include "fuzz/ocdbt_frames.h"
#include "storage/remote/http/plumbing.h"
#include "storage/remote/http/ranges.h"
#include "storage/remote/http/retry.h"

// HDF5 leaks a little on some damaged files.
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:libhdf5";
}

namespace ckpt::test {
namespace {

namespace fs = std::filesystem;

// A few bytes can describe an expanded view of any size, and reading that takes its honest time.
constexpr std::uint64_t kMostBytesRead = 1 << 20;
const Runtime kOneThread{.threads = 1};

template <class Work>
std::string error_of(Work&& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

std::string text_of(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file, std::ios::binary).rdbuf();
  return text.str();
}

std::string first_message(const auto& warnings_or_findings) {
  return warnings_or_findings.empty() ? "" : warnings_or_findings[0].message;
}

// The error that `work` throws, or else the text that it returns.
template <class Work>
std::string objection_of(Work&& work) {
  std::string text;
  const std::string error = error_of([&] { text = work(); });
  return error + text;
}

void write_and_read_back(const Checkpoint& checkpoint, const char* format,
                         const std::string& path) {
  SaveOptions options;
  options.format = format;
  std::ostringstream bytes;
  if (!error_of([&] { save(checkpoint, bytes, options, kOneThread); }).empty()) return;
  std::ofstream(path, std::ios::binary) << bytes.str();

  OpenOptions as_written;
  as_written.format = format;
  std::string problem;
  problem += error_of([&] {
    for (const Finding& finding :
         verify(checkpoint, open(path, as_written), {}, kOneThread).findings) {
      if (finding.kind != "empty") problem += finding.name + ": " + finding.message;
    }
  });
  fs::remove(path);
  if (!problem.empty())
    throw std::logic_error(std::string(format) + " reads back wrong: " + problem);
}

// The copies go to `spare`.
std::string put_to_use(const Checkpoint& checkpoint, const std::string& spare) {
  const Summary summary = summarize(checkpoint);
  for_each_value(checkpoint, [](auto, auto, auto) {});
  if (summary.total_bytes > kMostBytesRead) return {};
  const VerifyReport report = verify(checkpoint, {}, kOneThread);
  if (!report.findings.empty()) return first_message(report.findings);
  for (const char* format :
       {"pickle", "paddle", "oneflow-file", "torch", "safetensors", "npz", "gguf", "flax"})
    write_and_read_back(checkpoint, format, spare);
  return {};
}

// For work that changes the folder, so that no input depends on the ones before it.
std::string fresh_copy_of(const std::string& folder) {
  std::string copy = folder + ".changed";
  fs::remove_all(copy);
  fs::copy(folder, copy, fs::copy_options::recursive);
  return copy;
}

Checkpoint small_checkpoint() {
  return assemble({.items = {"a=zeros:float32:2"}, .files = {}});
}

SaveOptions replacing_as(const char* format) {
  SaveOptions options;
  options.format = format;
  options.force = true;
  options.sync = false;
  return options;
}

std::string read_alone(const std::string& /*folder*/, const std::string& file) {
  return exercise(file);
}

std::string read_paddle_stream(const std::string& /*folder*/, const std::string& file) {
  OpenOptions options;
  options.format = "paddle-binary";
  return exercise(file, options);
}

std::string read_folder(const std::string& folder, const std::string& /*file*/) {
  return exercise(folder);
}

// The code says which of a module's tensors belong to its state dict.
std::string read_state_dict(const std::string& folder, const std::string& /*file*/) {
  Transforms transforms;
  transforms.state_dict = true;
  return objection_of([&] {
    Checkpoint checkpoint = open(folder);
    transform(checkpoint, transforms);
    checkpoint.tensor("weight");
    return put_to_use(checkpoint, folder + ".copy");
  });
}

std::string read_resealed_index(const std::string& /*folder*/, const std::string& file) {
  const std::string index = resealed_index(text_of(file));
  std::ofstream(file, std::ios::binary) << index;
  return exercise(file);
}

std::string read_beside_program(const std::string& folder, const std::string& /*file*/) {
  return exercise(folder + "/model.pdiparams");
}

std::string read_with_spec(const std::string& folder, const std::string& file) {
  fs::create_directories(folder + "/checkpoint/w");
  std::ofstream(folder + "/checkpoint/w/out") << std::string(48, 'x');
  OpenOptions options;
  options.spec = file;
  options.allow_unfinished = true;
  return exercise(folder + "/checkpoint", options);
}

std::string check_manifest(const std::string& folder, const std::string& file) {
  VerifyOptions options;
  options.manifest = file;
  return objection_of(
      [&] { return first_message(verify(open(folder), options, kOneThread).findings); });
}

// Checking a whole folder reads the index a second way.
std::string read_shards(const std::string& folder, const std::string& /*file*/) {
  return exercise(folder) + objection_of([&] {
           return first_message(verify_folder(folder, {}, {}, kOneThread).findings);
         });
}

// The input's name and text become an entry in the metadata of a safetensors file.
std::string read_as_metadata(const std::string& folder, const std::string& file) {
  std::ostringstream header;
  header << R"({"__metadata__":{")" << fs::path(file).filename().string() << R"(":")" << std::hex
         << std::setfill('0');
  for (const char c : text_of(file)) {
    if (c == '"' || c == '\\' || static_cast<unsigned char>(c) < ' ') {
      header << "\\u" << std::setw(4) << int{c};
    } else {
      header << c;
    }
  }
  header << R"("},"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},)"
         << R"("b":{"dtype":"I64","shape":[],"data_offsets":[8,16]}})";
  std::string size;
  for (int shift = 0; shift < 64; shift += 8)
    size += static_cast<char>(header.view().size() >> shift);
  const std::string path = folder + "/input.safetensors";
  std::ofstream(path, std::ios::binary) << size << header.view() << std::string(16, 'x');
  return objection_of([&] {
    const Checkpoint checkpoint = open(path);
    return first_message(checkpoint.warnings()) + put_to_use(checkpoint, path + ".copy");
  });
}

// Readers look through a journal, and the next save completes it.
std::string follow_journal(const std::string& folder, const std::string& /*file*/) {
  const std::string copy = fresh_copy_of(folder);
  const Checkpoint next = small_checkpoint();
  std::string objection = exercise(copy);
  if (error_of([&] { save(next, copy, replacing_as("oneflow-dir"), kOneThread); }).empty()) {
    const std::string problem = objection_of(
        [&] { return first_message(verify(next, open(copy), {}, kOneThread).findings); });
    if (!problem.empty()) throw std::logic_error("the next save reads back wrong: " + problem);
  }
  return objection;
}

std::string list_and_extend(const Run& run) {
  return objection_of([&] {
    std::vector<Warning> warnings;
    const std::optional<RunEntry> latest = run.latest(true, &warnings, kOneThread);
    run.final_snapshot();
    run.save(small_checkpoint(), {.id = "next"}, replacing_as("npz"), kOneThread);
    run.prune({}, false, kOneThread);
    return latest && latest->sequence == 3 ? first_message(warnings) : "the last commit is lost";
  });
}

std::string use_run_index(const std::string& folder, const std::string& /*file*/) {
  return list_and_extend(Run(fresh_copy_of(folder)));
}

// A commit's own record is read only when the index is lost.
std::string use_run_record(const std::string& folder, const std::string& /*file*/) {
  const std::string copy = fresh_copy_of(folder);
  fs::remove(copy + "/.ckpt-run/index.json");
  return list_and_extend(Run(copy));
}

std::string use_libai_pointer(const std::string& folder, const std::string& /*file*/) {
  for (const char* name : {"/model_0000001", "/model_0000002"}) fs::create_directory(folder + name);
  return objection_of(
      [&] { return Run(folder).list().at(1).id == "1" ? "" : "another folder is the newest"; });
}

// A config.json says whose loader reads the folder, and so which older weights would be in the way.
std::string save_beside_config(const std::string& folder, const std::string& /*file*/) {
  std::ofstream(folder + "/model_state.pdparams") << "old";
  return objection_of([&] {
    return first_message(
        save(small_checkpoint(), folder + "/pytorch_model.bin", replacing_as("torch"), kOneThread)
            .warnings);
  });
}

class WorkingFolder {
 public:
  explicit WorkingFolder(const std::string& folder) { fs::current_path(folder); }
  WorkingFolder(const WorkingFolder&) = delete;
  WorkingFolder& operator=(const WorkingFolder&) = delete;
  ~WorkingFolder() {
    std::error_code ignored;
    fs::current_path(before_, ignored);
  }

 private:
  fs::path before_ = fs::current_path();
};

// Items name files. Without these characters they cannot spell standard input, a URL, or a path
// that leaves the scratch folder.
std::string assemble_items(const std::string& folder, const std::string& file) {
  if (text_of(file).find_first_of("-/\\") != std::string::npos) return {};
  const Items items{.items = {}, .files = {fs::absolute(file)}};
  const std::string spare = fs::absolute(folder + ".copy");
  const WorkingFolder inside(folder);
  return objection_of([&] { return put_to_use(assemble(items), spare); });
}

// "NAME=@PATH" would read any file, and then parse it as it does the text itself.
std::string apply_assignment(const std::string& folder, const std::string& file) {
  const std::string assignment = text_of(file);
  if (assignment.find("=@") != std::string::npos) return {};
  return objection_of([&] {
    Checkpoint checkpoint = open(folder);
    checkpoint.set_json("model.lr", "{}");
    assign(checkpoint, assignment);
    return first_message(checkpoint.warnings()) + put_to_use(checkpoint, folder + ".copy");
  });
}

std::string select_by_glob(const std::string& folder, const std::string& file) {
  Transforms transforms;
  transforms.include = {text_of(file)};
  return error_of([&] {
    Checkpoint checkpoint = open(folder);
    transform(checkpoint, transforms);
  });
}

// A recipe may ask for a tensor of any size, so only the start of each is read.
std::string run_recipe(const std::string& folder, const std::string& file) {
  std::string objection;
  for (const bool reverse : {true, false}) {
    Transforms transforms;
    transforms.recipes = {file};
    transforms.reverse = reverse;
    objection = error_of([&] {
      Checkpoint checkpoint = open(folder);
      transform(checkpoint, transforms);
      std::byte start[256];
      const std::vector<TensorInfo> tensors = summarize(checkpoint).tensors;
      for (const TensorInfo& each : std::span(tensors).first(std::min(tensors.size(), 8UL))) {
        if (each.bytes > 0 && each.bytes < 1U << 20) {
          dense_bytes(checkpoint.tensor(each.name))
              ->read(0, {start, std::min(sizeof start, each.bytes)});
        }
      }
    });
  }
  return objection;
}

// A status, a header on each line, an empty line and a body. libcurl's own parsing is left out.
http::Response answer_in(const std::string& text) {
  const std::size_t end = std::min(text.find("\n\n"), text.size());
  const std::vector<std::string_view> lines = split(std::string_view(text).substr(0, end), '\n');
  http::Response answer;
  answer.status = static_cast<int>(parse_integer(lines[0]).value_or(0) % 1000);
  for (const std::string_view line : lines) {
    if (const std::size_t colon = line.find(':'); colon != std::string_view::npos)
      answer.headers.emplace_back(line.substr(0, colon), trim(line.substr(colon + 1)));
  }
  answer.body = text.substr(std::min(end + 2, text.size()));
  return answer;
}

// The server gives that one answer to every request.
std::string read_http_answer(const std::string& /*folder*/, const std::string& file) {
  const http::Response answer = answer_in(text_of(file));
  const auto get = [&](const http::Request& request) {
    if (const http::BodySink sink = request.sink_for(answer))
      sink(std::as_bytes(std::span(answer.body)));
    return http::Response(answer);
  };
  const http::ObjectAccess access{"url", 1, get, [](const http::Response&) { return "refused"; }};
  return objection_of([&] {
    http::wait_asked_by(answer);
    const FirstRead first = http::first_read(access, "key", 16);
    if (first.outcome != FirstRead::Outcome::found) return "not found";
    if (first.head.size() != std::min<std::uint64_t>(first.info.size, 16))
      throw std::logic_error("the head has the wrong size");
    std::string bytes(std::min(first.info.size, kMostBytesRead), '\0');
    http::read_range(access, first.info, 0, std::as_writable_bytes(std::span(bytes)));
    if (!answer.body.starts_with(bytes)) throw std::logic_error("bytes were made up");
    const bool is_sound = bytes.starts_with('<') ? http::parse_xml(bytes).has_value()
                                                 : http::parse_json_tree(bytes).has_value();
    return is_sound ? "" : "neither XML nor JSON";
  });
}

constexpr FuzzTarget kTargets[] = {
    {"pickle", "input.pkl", "", read_alone, "numpy/protocol2.pkl"},
    {"zip", "input.pt", "", read_alone, "torch/views.pt"},
    {"npy", "input.npy", "", read_alone, "numpy/fortran.npy"},
    {"safetensors", "input.safetensors", "", read_alone, "torch/dtypes.safetensors"},
    {"structure", "ckpt.structure.v1", "", read_as_metadata, "fuzz/structure/seed"},
    {"sharding-info", "DCP_SHARDING_INFO", "", read_as_metadata, "fuzz/sharding-info/seed"},
    {"shard-index", "model.safetensors.index.json", "ckpt-v1/shards", read_shards},
    {"model-config", "config.json", "", save_beside_config, "fuzz/model-config/seed"},
    {"paddle-stream", "input.pdiparams", "", read_paddle_stream, "paddle/jit/model.pdiparams"},
    {"paddle-program", "model.json", "paddle/jit", read_beside_program},
    {"paddle-pdmodel", "model.pdmodel", "paddle-legacy/jit", read_beside_program},
    {"paddle-info", "model.pdiparams.info", "paddle-legacy/jit", read_beside_program},
    {"paddle-dcp", "0.metadata", "paddle/dcp", read_folder},
    {"oneflow-meta", "fc.weight/meta", "oneflow/variables", read_folder},
    {"oneflow-mlir", "model.mlir", "oneflow/graph", read_folder},
    {"oneflow-pickle", "pickled_data", "oneflow/module", read_folder},
    {"libai-pointer", "last_checkpoint", "", use_libai_pointer, "fuzz/libai-pointer/seed"},
    {"torch-pickle", "data.pkl", "torch/script", read_folder},
    {"torchscript-code", "code/__torch__/torch/nn/modules/linear.py", "torch/script",
     read_state_dict},
    {"torch-dcp", ".metadata", "torch/dcp", read_folder},
    {"megatron-metadata", "iter_0000010/.metadata", "megatron-legacy/run", read_folder},
    {"megatron-tracker", "latest_checkpointed_iteration.txt", "megatron-legacy/run", read_folder},
    {"deepspeed-latest", "latest", "deepspeed/stage1", read_folder},
    {"deepspeed-model", "global_step1/zero_pp_rank_0_mp_rank_00_model_states.pt",
     "deepspeed/stage3", read_folder},
    {"deepspeed-optimizer", "global_step1/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt",
     "deepspeed/stage1", read_folder},
    {"dtensor", "model_world_size_4_rank_2.pt", "fsdp2/strided", read_folder},
    {"sharded-tensor", "model_world_size_2_rank_0.pt", "fsdp1/sharded", read_folder},
    {"gguf", "input.gguf", "", read_alone, "gguf/types.gguf"},
    {"flax", "flax.msgpack", "", read_alone, "flax/checkpoint_1000"},
    {"orbax-tree", "_METADATA", "orbax/ocdbt", read_folder},
    {"orbax-step", "_CHECKPOINT_METADATA", "orbax/run/9", read_folder},
    {"orbax-aggregate", "checkpoint", "orbax-0.4/no-metadata", read_folder},
    {"zarr2", "w/.zarray", "orbax/edges", read_folder},
    {"zarr3", "grid/zarr.json", "orbax/raw-zarr3", read_folder},
    {"zarr-chunk", "w/0.0", "orbax/edges", read_folder},
    {"ocdbt-manifest", ".body", "orbax/shallow", read_ocdbt_body<write_ocdbt_manifest>,
     "orbax/manifest-body"},
    {"ocdbt-node", ".body", "orbax/shallow", read_ocdbt_body<write_ocdbt_root>, "orbax/node-body"},
    {"tensorflow-index", "ckpt.index", "tensorflow/sharded", read_resealed_index},
    {"tensorflow-strings", "ckpt-2.data-00000-of-00001", "tensorflow/training", read_folder},
    {"tensorflow-state", "checkpoint", "tensorflow/training", read_folder},
    {"hdf5", "input.h5", "", read_alone, "keras/repacked.h5"},
    {"keras-index", "model.weights.json", "keras/sharded", read_folder},
    {"keras-config", "config.json", "keras/sharded", read_folder, "fuzz/keras-config/seed"},
    {"tar", "input.tar", "", read_alone, "wrappers/long-name.tar"},
    {"gzip", "input.nemo", "", read_alone, "wrappers/old.nemo"},
    {"zstd", "input.zst", "", read_alone, "wrappers/weights.safetensors.zst"},
    {"zip-folder", "input.zip", "", read_alone, "wrappers/agent.zip"},
    {"pt2", "input.pt2", "", read_alone, "wrappers/export.pt2"},
    {"joblib", "input.joblib", "", read_alone, "wrappers/arrays.joblib"},
    {"manifest", "manifest.json", "ckpt-v1/shards", check_manifest, "ckpt-v1/manifest.json"},
    {"journal", ".ckpt-journal", "ckpt-v2/journal", follow_journal},
    {"run-index", ".ckpt-run/index.json", "ckpt-v1/run", use_run_index},
    {"run-record", ".ckpt-run/3.json", "ckpt-v1/run", use_run_record},
    {"spec", "spec.json", "", read_with_spec, "fuzz/spec/seed"},
    {"items", "items.json", "oneflow/variables", assemble_items, "fuzz/items/seed"},
    {"assignment", "assignment.txt", "ckpt-v1/shards", apply_assignment, "fuzz/assignment/seed"},
    {"recipe", "recipe.json", "ckpt-v1/shards", run_recipe, "fuzz/recipe/seed"},
    {"glob", "glob.txt", "ckpt-v1/shards", select_by_glob, "fuzz/glob/seed"},
    {"http-answer", "answer.txt", "", read_http_answer, "fuzz/http-answer/seed"},
};

}  // namespace

std::string exercise(const std::string& path, const OpenOptions& options) {
  const std::string spare = path.substr(0, path.find_last_not_of('/') + 1) + ".copy";
  // The check of safety has a parser of its own. A valid seed may name foreign classes.
  error_of([&] { SafetyCheck({}, kOneThread).judge(path, options); });
  return objection_of([&] { return put_to_use(open(path, options), spare); });
}

std::span<const FuzzTarget> fuzz_targets() {
  return kTargets;
}

FuzzBed::FuzzBed(const FuzzTarget& target, std::string folder)
    : target_(target), folder_(std::move(folder) + "/bed") {
  fs::create_directories(folder_);
  if (!target.surroundings.empty())
    fs::copy(fs::path("fixtures") / target.surroundings, folder_, fs::copy_options::recursive);
}

std::string FuzzBed::feed(std::string_view input) const {
  const std::string file = fs::path(folder_) / target_.file;
  std::ofstream(file, std::ios::binary) << input;
  return target_.run(folder_, file);
}

std::string FuzzBed::seed() const {
  const fs::path fixtures = "fixtures";
  return text_of(target_.seed.empty() ? fixtures / target_.surroundings / target_.file
                                      : fixtures / target_.seed);
}

}  // namespace ckpt::test
