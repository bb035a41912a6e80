// Files that the frameworks wrote, against what the frameworks say that they hold.
#include "support/real_files.h"

#include "ckpt/inspect.h"
#include "storage/local/entries.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

std::string outcome_of_reading(const std::string& path) {
  std::string findings;
  const std::string error = error_from([&] { findings = kinds_in(verify(open(path)).findings); });
  return error == "no error" ? findings : error;
}

}  // namespace

TEST_CASE("The fixtures read as their frameworks say") {
  for (const auto* framework : {"paddle", "paddle-legacy", "oneflow", "torch", "pytext", "numpy"})
    check_fixtures(framework);
}

TEST_CASE("Snapshots and folders are recognised without a hint") {
  CHECK(open("fixtures/pytext/model.pt").format() == "pytext");
  CHECK(open("fixtures/pytext/checkpoint-1").format() == "pytext");
  CHECK(open("fixtures/oneflow/variables").format() == "oneflow-dir");
  CHECK(open("fixtures/oneflow/graph").format() == "oneflow-graph");
  CHECK(open("fixtures/paddle-legacy/jit/model").format() == "paddle-binary");
}

TEST_CASE("A real pdmodel names its tensors without the info file") {
  const Scratch scratch;
  const std::string folder = "fixtures/paddle-legacy/jit/";
  for (const auto* name : {"model.pdmodel", "model.pdiparams"})
    write_file(scratch / name, read_file(folder + name));
  CHECK(differences(open(folder + "model"), open(scratch / "model")).empty());
}

TEST_CASE("The corpus reads as its expected values say") {
  SKIP_UNLESS(path_type(std::string(kCorpus)) == PathType::folder, "../shared/corpus is not there");
  check_corpus("");
  CHECK(summarize(open(std::string(kCorpus) + "/oneflow/no-meta")).total_bytes == 604);
}

TEST_CASE("A cut file is reported as truncated") {
  const Scratch scratch;
  for (const std::string name :
       {"paddle/protocol2.pdparams", "paddle/nested.pdparams", "oneflow/single-file",
        "pytext/model.pt", "torch/views.pt", "torch/legacy.pt", "torch/special.pt",
        "torch/deflated.pt", "torch/dtypes.safetensors", "numpy/protocol5.pkl", "numpy/fortran.npy",
        "numpy/deflated.npz"}) {
    const std::string whole = read_file("fixtures/" + name);
    const std::string path = scratch / name;
    for (std::size_t at = 16; at < whole.size(); at += 1 + whole.size() / 150) {
      INFO(name << " at " << at);
      write_file(path, whole.substr(0, at));
      CHECK_HAS(outcome_of_reading(path), "truncated");
    }
  }
}

TEST_CASE("Version 1 of each of our own formats still reads") {
  const std::string folder = "fixtures/ckpt-v1/";
  const std::string nested =
      R"({"epoch": 3, "lr": 0.5, "model": {"w": "<tensor float32 [2]>", "b": "<tensor int64 []>"}, "tags": ["a", null]})";
  CHECK(json_of(open(folder + "structure.safetensors")) == nested);
  CHECK(json_of(open(folder + "shards")) == nested);
  VerifyOptions options;
  options.manifest = folder + "manifest.json";
  CHECK(verify(open(folder + "shards"), options).findings.empty());
  // The .pdopt has been renamed, and the .pdparams is still the old one.
  const Checkpoint half_committed = open(folder + "journal/model");
  CHECK(values_in<float>(half_committed.tensor("w")) == std::vector<float>{1, 1});
  CHECK(values_in<float>(half_committed.tensor("moment")) == std::vector<float>{1, 1});
}

TEST_CASE("A manifest with values and a journal with paths still read") {
  const std::string folder = "fixtures/ckpt-v2/";
  VerifyOptions options;
  options.manifest = folder + "manifest.json";
  Checkpoint nested = open(folder + "nested.pkl");
  const VerifyReport report = verify(nested, options);
  CHECK((report.findings.empty() && report.warnings.empty()));
  nested.set_json("epoch", "4");
  CHECK(kinds_in(verify(nested, options).findings) == "checksum epoch");
  // The data of `a` has been renamed, and that of `b` is still the old one.
  const Checkpoint half_committed = open(folder + "journal");
  CHECK(values_in<float>(half_committed.tensor("a")) == std::vector<float>{1, 1});
  CHECK(values_in<float>(half_committed.tensor("b")) == std::vector<float>{1, 1});
}

}  // namespace ckpt::test
