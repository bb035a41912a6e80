#include "fuzz/targets.h"

#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "ckpt/inspect.h"
#include "ckpt/items.h"
#include "ckpt/verify.h"
#include "storage/path.h"

namespace ckpt::test {
namespace {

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
  std::filesystem::remove(path);
  if (!problem.empty())
    throw std::logic_error(std::string(format) + " reads back wrong: " + problem);
}

template <const std::string_view& kFormat>
void read_as(const std::string& /*folder*/, const std::string& file) {
  OpenOptions options;
  options.format = kFormat;
  exercise(file, options);
}

constexpr std::string_view kByContent;
constexpr std::string_view kPaddleBinary = "paddle-binary";

void read_folder(const std::string& folder, const std::string& /*file*/) {
  exercise(folder);
}

void read_beside_program(const std::string& folder, const std::string& /*file*/) {
  exercise(folder + "/model.pdiparams");
}

void read_with_spec(const std::string& folder, const std::string& file) {
  std::filesystem::create_directories(folder + "/checkpoint/w");
  std::ofstream(folder + "/checkpoint/w/out") << std::string(48, 'x');
  OpenOptions options;
  options.spec = file;
  options.allow_unfinished = true;
  exercise(folder + "/checkpoint", options);
}

void check_manifest(const std::string& folder, const std::string& file) {
  VerifyOptions options;
  options.manifest = file;
  error_of([&] { verify(open(folder), options, kOneThread); });
}

constexpr FuzzTarget kTargets[] = {
    {"pickle", "input.pkl", "", read_as<kByContent>},
    {"zip", "input.pt", "", read_as<kByContent>},
    {"npy", "input.npy", "", read_as<kByContent>},
    {"safetensors", "input.safetensors", "", read_as<kByContent>},
    {"paddle-stream", "input.pdiparams", "", read_as<kPaddleBinary>},
    {"paddle-program", "model.json", "paddle/jit", read_beside_program},
    {"spec", "spec.json", "", read_with_spec},
    {"manifest", "manifest.json", "ckpt-v1/shards", check_manifest},
    {"torch-dcp", ".metadata", "torch/dcp", read_folder},
    {"paddle-dcp", "0.metadata", "paddle/dcp", read_folder},
};

}  // namespace

std::string exercise(const std::string& path, const OpenOptions& options) {
  std::string finding;
  const std::string error = error_of([&] {
    const Checkpoint checkpoint = open(path, options);
    const Summary summary = summarize(checkpoint);
    for_each_value(checkpoint, [](auto, auto, auto) {});
    if (summary.total_bytes > kMostBytesRead) return;
    for (const Finding& each : verify(checkpoint, {}, kOneThread).findings) finding = each.message;
    if (!finding.empty()) return;
    for (const char* format : {"pickle", "paddle", "oneflow-file", "torch", "safetensors", "npz"})
      write_and_read_back(checkpoint, format, without_trailing_slashes(path) + ".copy");
  });
  return error + finding;
}

std::span<const FuzzTarget> fuzz_targets() {
  return kTargets;
}

FuzzBed::FuzzBed(const FuzzTarget& target, std::string folder)
    : target_(target), folder_(std::move(folder) + "/bed") {
  std::filesystem::create_directories(folder_);
  if (!target.surroundings.empty())
    std::filesystem::copy(join_path("fixtures", target.surroundings), folder_);
}

void FuzzBed::feed(std::string_view input) const {
  const std::string file = join_path(folder_, target_.file);
  std::ofstream(file, std::ios::binary) << input;
  target_.run(folder_, file);
}

}  // namespace ckpt::test
