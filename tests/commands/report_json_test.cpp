#include "ckpt/commands.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

template <class Report>
std::string json_text(const Report& report) {
  std::string text;
  commands::write_json(report, as_flag, [&](std::string_view piece) { text += piece; });
  return text;
}

// Each member of a report starts a line, after two spaces.
template <class Report>
std::string fields_of(const Report& report) {
  const std::string text = json_text(report);
  std::string fields;
  for (auto at = text.find("\n  \""); at != std::string::npos; at = text.find("\n  \"", at + 1))
    fields += (fields.empty() ? "" : " ") + text.substr(at + 4, text.find('"', at + 4) - at - 4);
  return fields;
}

commands::SaveReport save_example(const std::string& path) {
  return commands::save({path, {{"w=ones:f32:2x3"}, {}}, {"step=7"}});
}

}  // namespace

TEST_CASE("The JSON of a listing is the text that the command prints") {
  const Scratch scratch;
  save_example(scratch / "a.pkl");
  commands::InspectReport report = commands::inspect({scratch / "a.pkl"});
  report.summary.properties = {{"key", "value"}};
  CHECK(json_text(report) == R"({
  "schema": 1,
  "format": "pickle",
  "total_bytes": 24,
  "properties": {"key": "value"},
  "tensors": [
    {"name": "w", "dtype": "float32", "shape": [2, 3], "bytes": 24}
  ],
  "values": [
    {"name": "step", "type": "int", "value": 7}
  ],
  "foreign_classes": [],
  "warnings": [],
  "ok": true
}
)");
}

TEST_CASE("The JSON of each report has the fields that its command prints") {
  const Scratch scratch;
  CHECK(fields_of(save_example(scratch / "a.pt")) ==
        "schema path format tensor_count total_bytes shared_bytes dropped dry_run removed files "
        "decisions warnings ok");
  CHECK(fields_of(commands::inspect({.path = scratch / "a.pt", .show = "w"})) ==
        "schema format name value warnings ok");
  CHECK(fields_of(commands::verify({scratch / "a.pt"})) ==
        "schema format compared total_bytes checksummed findings checked unchecked warnings ok");
  const commands::RunRequest run{scratch / "run"};
  commands::save(
      {.destination = "", .assignments = {"step=7"}, .run = run.folder, .commit = {"7"}});
  CHECK(fields_of(commands::run_list(run)) == "schema checkpoints final warnings ok");
  CHECK(fields_of(commands::run_latest(run)) == "schema path checkpoint warnings ok");
  CHECK(fields_of(commands::run_prune({.folder = run.folder, .keep = {1}})) ==
        "schema dry_run pruned warnings ok");
  CHECK(fields_of(commands::formats()) == "schema formats warnings ok");
  CHECK(fields_of(commands::Report{false, {}, Error(ErrorKind::io, "no")}) ==
        "schema error warnings ok");
}

TEST_CASE("JSON words its hints as the caller spells them") {
  const Scratch scratch;
  commands::save({scratch / "a.pt", {{"model.w=ones:f32:2"}, {}}});
  commands::save({scratch / "b.pt", {{"w=ones:f32:2"}, {}}});
  CHECK_HAS(json_text(commands::verify({scratch / "a.pt", scratch / "b.pt"})),
            "try --strip-prefix 'model.'");
}

TEST_CASE("JSON that fails late ends with its error, which is also thrown") {
  const Scratch scratch;
  save_example(scratch / "a.pt");
  const commands::InspectReport report = commands::inspect({.path = scratch / "a.pt", .show = "x"});
  std::string text;
  CHECK_FAILS(commands::write_json(report, as_flag, [&](std::string_view piece) { text += piece; }),
              "usage: ");
  CHECK_HAS(text, "\"name\": \"x\",\n  \"error\": {\"kind\": \"usage\"");
  CHECK(text.ends_with("\"ok\": false\n}\n"));
}

}  // namespace ckpt::test
