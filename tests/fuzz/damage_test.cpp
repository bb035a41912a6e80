#include <filesystem>
#include <set>

#include "fuzz/targets.h"
#include "storage/local/entries.h"
#include "storage/path.h"
#include "support/helpers.h"
#include "support/real_files.h"

namespace ckpt::test {
namespace {

// What a user would name to read that file of the fixtures.
std::string checkpoint_around(const std::filesystem::path& file) {
  const std::string text = file.string();
  for (const auto* folder :
       {"/dcp", "/dcp-zstd", "/external", "/graph", "/module", "/script", "/shards"}) {
    if (const std::size_t at = text.find(std::string(folder) + "/"); at != std::string::npos)
      return text.substr(0, at) + folder;
  }
  if (text.find("/jit/") != std::string::npos) return file.parent_path() / "model.pdiparams";
  if (text.find("/static/") != std::string::npos) return file.parent_path() / "model";
  return file.filename() == "out" || file.filename() == "meta" ? file.parent_path().parent_path()
                                                               : file;
}

void damage_each_file_in(const std::string& framework) {
  const Scratch scratch;
  std::filesystem::copy("fixtures/" + framework, scratch / "copy",
                        std::filesystem::copy_options::recursive);
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(scratch / "copy")) {
    if (entry.is_regular_file() && entry.path().filename() != "expected.json")
      files.insert(entry.path());
  }
  REQUIRE(files.size() > 1);
  for (const std::filesystem::path& file : files) {
    const std::string whole = read_file(file);
    INFO(file);
    for_each_damaged(whole, [&](const std::string& damaged) {
      write_file(file, damaged);
      CHECK_NOTHROW(exercise(checkpoint_around(file)));
    });
    write_file(file, whole);
  }
}

}  // namespace

TEST_CASE("Every fixture of Paddle's that is cut or flipped gives an error or a valid result") {
  damage_each_file_in("paddle");
  damage_each_file_in("paddle-legacy");
}

TEST_CASE("Every fixture of OneFlow's that is cut or flipped gives an error or a valid result") {
  damage_each_file_in("oneflow");
}

TEST_CASE("Every fixture of torch's that is cut or flipped gives an error or a valid result") {
  damage_each_file_in("torch");
  damage_each_file_in("pytext");
}

TEST_CASE(
    "Every fixture of NumPy's and ours that is cut or flipped gives an error or a valid result") {
  damage_each_file_in("numpy");
  damage_each_file_in("ckpt-v1");
}

// A target that objects to its seed, or to nothing, does not reach its parser.
TEST_CASE("Every fuzz target accepts its seed and notices damage to it") {
  const std::string script = read_file("../scripts/fuzz");
  for (const FuzzTarget& target : fuzz_targets()) {
    INFO(target.name);
    CHECK_HAS(script, "[" + std::string(target.name) + "]=");
    const Scratch scratch;
    const FuzzBed bed(target, scratch.path());
    std::size_t objections = 0;
    const auto feed = [&](const std::string& damaged) {
      CHECK_NOTHROW(objections += bed.feed(damaged).empty() ? 0U : 1U);
    };
    for_each_damaged(bed.seed(), feed, 20);
    // A lenient parser objects to few kinds of damage.
    if (objections == 0) for_each_damaged(bed.seed(), feed);
    CHECK(objections > 0);
    const std::string objection = bed.feed(bed.seed());
    INFO(objection);
    CHECK(objection.empty());
  }
}

TEST_CASE("What the fuzzer has found stays fixed") {
  std::size_t replayed = 0;
  for (const FuzzTarget& target : fuzz_targets()) {
    const Scratch scratch;
    const FuzzBed bed(target, scratch.path());
    const std::string folder = join_path("fixtures/fuzz", target.name);
    if (path_type(folder) != PathType::folder) continue;
    for (const std::string& name : list_folder(folder)) {
      INFO(name);
      CHECK_NOTHROW(bed.feed(read_file(join_path(folder, name))));
      ++replayed;
    }
  }
  CHECK(replayed > 3);
}

}  // namespace ckpt::test
