#include "support/real_files.h"

#include <filesystem>
#include <map>
#include <set>

#include "base/crc32.h"
#include "base/error.h"
#include "base/text.h"
#include "ckpt/inspect.h"
#include "codecs/json.h"
#include "fuzz/targets.h"
#include "model/value_text.h"
#include "storage/local/entries.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

void check_against_expected(const std::string& folder, std::string_view prefix,
                            const Transforms& transforms, bool lists_all) {
  Graph json;
  const Value expected = parse_json(json, read_file(folder + "/expected.json"));
  std::size_t checked = 0;
  json.for_each_entry(expected, [&](Value path, Value tensors) {
    if (!json.text(path).starts_with(prefix)) return;
    INFO(json.text(path));
    ++checked;
    std::map<std::string, std::string> wanted;
    json.for_each_entry(tensors, [&](Value name, Value row) {
      wanted.emplace(json.text(name), to_json(json, row));
    });
    Checkpoint checkpoint = open(fmt::format("{}/{}", folder, json.text(path)));
    transform(checkpoint, transforms);
    std::map<std::string, std::string> found;
    for (const TensorInfo& tensor : summarize(checkpoint).tensors) {
      found[tensor.name] =
          fmt::format(R"(["{}", {}, "{:08x}"])", tensor.dtype, format_shape(tensor.shape.value()),
                      crc32_of(bytes_of(bytes_in(checkpoint.tensor(tensor.name)))));
    }
    for (const auto& row : wanted) CHECK(row.first + found[row.first] == row.first + row.second);
    if (lists_all) CHECK(found.size() == wanted.size());
    CHECK(verify(checkpoint).findings.empty());
    for (const RoundTrip& trip : round_trip(checkpoint, {}))
      CHECK(trip.status + trip.format != "failed" + trip.format);
  });
  CHECK(checked > 0);
}

}  // namespace

void check_fixtures(std::string_view family, const Transforms& transforms) {
  check_against_expected(fmt::format("fixtures/{}", family), {}, transforms, true);
}

void check_corpus(std::string_view family, std::string_view prefix, const Transforms& transforms) {
  SKIP_UNLESS(path_type(std::string(kCorpus)) == PathType::folder, "../shared/corpus is not there");
  check_against_expected(fmt::format("{}/{}", kCorpus, family), prefix, transforms, family.empty());
}

void for_each_damaged(const std::string& whole, const std::function<void(const std::string&)>& use,
                      std::size_t places) {
  for (std::size_t at = 0; at < whole.size(); at += 1 + whole.size() / places) {
    INFO("at " << at);
    std::string flipped = whole;
    flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
    use(whole.substr(0, at));
    use(flipped);
  }
}

void damage_fixture(std::string_view family, const std::string& checkpoint, std::size_t places) {
  namespace fs = std::filesystem;
  const Scratch scratch;
  fs::copy(fs::path("fixtures") / family, scratch / "copy", fs::copy_options::recursive);
  const std::string path = scratch / ("copy/" + checkpoint);
  const std::string stem = fs::path(path).replace_extension();
  std::set<std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(scratch / "copy")) {
    const std::string file = entry.path();
    if (entry.is_regular_file() &&
        (file == path || file.starts_with(path + "/") || file.starts_with(stem + ".")))
      files.insert(file);
  }
  REQUIRE_FALSE(files.empty());
  for (const std::string& file : files) {
    const std::string whole = read_file(file);
    INFO(file);
    const auto try_it = [&](const std::string& damaged) {
      write_file(file, damaged);
      CHECK_NOTHROW(exercise(path));
    };
    for_each_damaged(whole, try_it, places);
    write_file(file, whole);
  }
}

}  // namespace ckpt::test
