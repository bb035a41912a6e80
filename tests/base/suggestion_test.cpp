#include "base/suggestion.h"

#include "ckpt/dtype.h"
#include "formats/registry.h"
#include "support/helpers.h"

namespace ckpt::test {

TEST_CASE("Edit distance counts a swap as one and stops at its bound") {
  CHECK(edit_distance("dropout", "dropout", 2) == 0);
  CHECK(edit_distance("dropout", "dropuot", 2) == 1);
  CHECK(edit_distance("dropout", "ropouts", 2) == 2);
  CHECK(edit_distance("dropout", "momentum", 2) == 3);
}

TEST_CASE("The nearest name is suggested") {
  const std::vector<std::string> names{"--to", "--dry-run", "--keep-last", "--keep-best", "--tree"};
  for (const char* typed :
       {"--dyr-run", "--DRY-RUN", "--dry_run", "-dry-run", "--dry", "--run", "--dri-ran"})
    CHECK(did_you_mean(typed, names) == "did you mean '--dry-run'?");
  CHECK(did_you_mean("--ot", names) == "did you mean '--to'?");
  CHECK(did_you_mean("--keep-bast", names) == "did you mean '--keep-last' or '--keep-best'?");
  CHECK(did_you_mean("--keep-lost", names) == "did you mean '--keep-last'?");
}

TEST_CASE("Nothing is suggested when no name is near") {
  const std::vector<std::string> names{"to", "tree", "convert"};
  for (const char* typed : {"", "--", "t", "no", "trap", "compare", "vert"})
    CHECK(did_you_mean(typed, names, "nothing") == "nothing");
  CHECK(did_you_mean(std::string(100'000, 't'), names).empty());
  CHECK(did_you_mean("tree", {}).empty());
}

TEST_CASE("A mistyped dtype or format is refused with the nearest") {
  CHECK_FAILS(parse_dtype("torch.flaot32"),
              "usage: 'torch.flaot32' is not a dtype; did you mean 'float32'?");
  CHECK_FAILS(parse_dtype("int"), "did you mean 'int8', 'int16', 'int32' or 'int64'?");
  CHECK_FAILS(parse_dtype("float8"),
              "did you mean 'float8_e4m3fn', 'float8_e5m2' or 'float8_e8m0fnu'?");
  CHECK_FAILS(parse_dtype("string"), "is not a dtype; use a name such as");
  CHECK_FAILS(format_named("paddl"), "usage: 'paddl' is not a format; did you mean 'paddle'?");
  CHECK_FAILS(format_named(".pdparams"), "did you mean 'paddle'?");
  CHECK_FAILS(format_named("onnx"), "is not a format; the formats are");
}

}  // namespace ckpt::test
