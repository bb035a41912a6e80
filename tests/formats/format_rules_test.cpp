// What is particular to each format.
#include "base/text.h"
#include "ckpt/inspect.h"
#include "ckpt/transform.h"
#include "codecs/zip_reader.h"
#include "storage/local/entries.h"
#include "storage/local/input_file.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

using namespace std::string_literals;

Checkpoint open_safetensors(const std::string& header, std::size_t data_bytes) {
  std::string bytes;
  append_number<std::uint64_t>(bytes, header.size());
  return open_bytes(bytes + header + std::string(data_bytes, '\1'), "x.safetensors");
}

std::string entry(const std::string& name, const std::string& shape, int begin, int end,
                  const std::string& dtype = "U8") {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":[)" +
         std::to_string(begin) + "," + std::to_string(end) + "]}";
}

std::string warning_kinds(const std::vector<Warning>& warnings) {
  std::string kinds;
  for (const Warning& warning : warnings) kinds += warning.kind + " ";
  return kinds;
}

}  // namespace

TEST_CASE("A OneFlow variable is written to the byte") {
  const Scratch scratch;
  save(checkpoint_of(R"({"w": "float32:3x4", "step": "int64:", "none": "int8:0"})"),
       scratch / "out/");
  CHECK(join(list_folder(scratch / "out"), " ") == "none snapshot_done step w");
  CHECK(read_file(scratch / "out/w/meta") == "shape {\n  dim: 3\n  dim: 4\n}\ndata_type: kFloat\n");
  CHECK(read_file(scratch / "out/step/meta") == "shape {\n}\ndata_type: kInt64\n");
  CHECK(read_file(scratch / "out/none/out").empty());
  CHECK(names_in(open(scratch / "out/w")) == "tensor");
}

TEST_CASE("A meta file is any protobuf text") {
  const Scratch scratch;
  write_file(scratch / "w/out", std::string(24, '\0'));
  for (const std::string text : {"\xEF\xBB\xBF# mine\r\ndata_type: 2\r\nshape: < dim: [2, 3] >\r\n",
                                 "shape{dim:2 dim:3}data_type:kFloat"}) {
    write_file(scratch / "w/meta", text);
    CHECK(open(scratch / "w").tensor("tensor").shape == Shape{2, 3});
  }
  write_file(scratch / "w/meta", "shape { dim: 6 }\ncolour: 1");
  CHECK_FAILS(open(scratch / "w"), "meta file is malformed: line 2");
  write_file(scratch / "w/meta", "shape { dim: 7 } data_type: kFloat");
  CHECK_FAILS(open(scratch / "w"), "24 bytes, where float32 [7] takes 28");
  for (const int count : {6, 12}) {
    write_file(scratch / "w/meta",
               "shape { dim: " + std::to_string(count) + " } data_type: kBFloat16");
    CHECK(bytes_in(open(scratch / "w").tensor("tensor")).size() ==
          2U * static_cast<unsigned>(count));
  }
}

TEST_CASE("Unsafe variable names are refused before writing") {
  const Scratch scratch;
  for (const std::string& name : {"a/b"s, ".."s, "."s, ""s, "snapshot_done"s, "pickled_data"s,
                                  "a\0b"s, std::string(300, 'x')}) {
    Checkpoint checkpoint;
    checkpoint.add(name, floats({}, {1}));
    CHECK_FAILS(save(checkpoint, scratch / "out/"), "use --rename");
  }
  CHECK(list_folder(scratch.path()).empty());
}

TEST_CASE("A path inside pickled_data never leads outside") {
  const Scratch scratch;
  save(checkpoint_of(R"({"w": "float32:2"})"), scratch / "ab/", to_format("oneflow-external"));
  const std::string pickle = read_file(scratch / "ab/pickled_data");
  for (const auto* path : {"../ab/xy", "/etc/abc"}) {
    write_file(scratch / "ab/pickled_data",
               std::string(pickle).replace(pickle.find("tensor_0"), 8, path));
    CHECK_FAILS(open(scratch / "ab"), "leads outside the checkpoint");
  }
}

TEST_CASE("Paddle keeps its name table and other formats warn of its loss") {
  const Scratch scratch;
  const Checkpoint source = open("fixtures/paddle/protocol2.pdparams");
  CHECK(save(source, scratch / "a.pdparams").warnings.empty());
  CHECK(summarize(open(scratch / "a.pdparams")).tensors[0].internal_name == "linear_0.w_0");
  CHECK(warning_kinds(save(source, scratch / "a.pt").warnings) == "name-table-lost orientation ");
  save(source, scratch / "a.pdiparams");
  OpenOptions structured;
  structured.paddle_names = PaddleNames::structured;
  CHECK(names_in(open(scratch / "a.pdiparams")).starts_with("batch_norm1d_0.b_0"));
  CHECK(differences(source, open(scratch / "a.pdiparams", structured)).empty());
}

TEST_CASE("Bfloat16 in a Paddle pickle is known without the suffix") {
  const Scratch scratch;
  for (const auto* json : {R"({"w": "bfloat16:2"})", R"({"a": ["bfloat16:2"]})"}) {
    SaveOptions options = to_format("paddle");
    options.force = true;
    save(checkpoint_of(json), scratch / "nameless", options);
    CHECK(differences(checkpoint_of(json), open(scratch / "nameless")).empty());
  }
  save(checkpoint_of(R"({"w": "uint16:2"})"), scratch / "numpy", to_format("pickle"));
  CHECK_FAILS(save(open(scratch / "numpy"), scratch / "a.pt"), "--from");
}

TEST_CASE("A Paddle stream is named by its program or else numbered") {
  const Scratch scratch;
  const std::string stream = read_file("fixtures/paddle/jit/model.pdiparams");
  write_file(scratch / "bare.pdiparams", stream);
  const Checkpoint bare = open(scratch / "bare.pdiparams");
  CHECK(names_in(bare) == "0 1 2 3 4 5");
  CHECK(warning_kinds(bare.warnings()) == "no-names ");
  save(open("fixtures/paddle/jit/model"), scratch / "copy.pdiparams");
  CHECK(read_file(scratch / "copy.pdiparams") == stream);
  CHECK(read_file(scratch / "copy.json") == read_file("fixtures/paddle/jit/model.json"));
  SaveOptions forced;
  forced.force = true;
  CHECK_FAILS(save(bare, scratch / "copy.pdiparams", forced), "would not load with the program");
}

TEST_CASE("A static prefix remembers what belongs in the pdopt") {
  const Scratch scratch;
  save(open("fixtures/paddle/static/model"), scratch / "copy", to_format("paddle-static"));
  CHECK(join(list_folder(scratch.path()), " ") == "copy.json copy.pdopt copy.pdparams");
  for (const std::string suffix : {".pdopt", ".pdparams"}) {
    CHECK(differences(open("fixtures/paddle/static/model" + suffix),
                      open(scratch / ("copy" + suffix)))
              .empty());
  }
}

TEST_CASE("A static program parts the pair and is copied only if it fits") {
  const Scratch scratch;
  CHECK_HAS(
      warning_kinds(save(open("fixtures/paddle/static/model"), scratch / "flat.npz").warnings),
      "pdopt-merged");
  SaveOptions options = to_format("paddle-static");
  options.program = "fixtures/paddle/static/model.json";
  save(open(scratch / "flat.npz"), scratch / "a", options);
  CHECK(differences(open("fixtures/paddle/static/model.pdopt"), open(scratch / "a.pdopt")).empty());

  Checkpoint renamed = open(scratch / "a");
  Transforms prefix;
  prefix.add_prefix = "x";
  transform(renamed, prefix);
  CHECK_FAILS(save(renamed, scratch / "b", options), "do not go with the program");
  CHECK(warning_kinds(save(renamed, scratch / "b", to_format("paddle-static")).warnings) ==
        "program-left-behind ");
  CHECK(path_type(scratch / "b.json") == PathType::missing);
}

TEST_CASE("Npz refuses two names that NumPy would confuse") {
  const Scratch scratch;
  CHECK_FAILS(save(checkpoint_of(R"({"a": "int8:1", "a.npy": "int8:1"})"), scratch / "a.npz"),
              "use --rename");
}

TEST_CASE("A torch file keeps only the data that its tensors use") {
  const Scratch scratch;
  Checkpoint views = open("fixtures/torch/views.pt");
  Transforms only;
  only.include = {"column"};
  transform(views, only);
  save(views, scratch / "column.pt");
  CHECK(ZipArchive(open_file(scratch / "column.pt")).find("archive/data/0")->data->size() == 24);
}

TEST_CASE("A damaged torch storage stops whatever touches it") {
  const Scratch scratch;
  const Checkpoint good = open("fixtures/torch/views.pt");
  std::string bytes = read_file("fixtures/torch/views.pt");
  bytes[bytes.find(bytes_in(good.tensor("base")))] ^= 1;
  const auto converting = [&](const std::string& name) {
    Checkpoint damaged = open_bytes(bytes);
    Transforms only;
    only.include = {name};
    transform(damaged, only);
    return error_from([&] { save(damaged, scratch / (name + ".npz")); });
  };
  // These rows start after the flipped bit, but their storage is the damaged one.
  CHECK_HAS(converting("rows"), "'rows': checksum mismatch");
  CHECK(converting("parameter") == "no error");
  CHECK(list_folder(scratch.path()) == std::vector<std::string>{"parameter.npz"});
  CHECK_HAS(kinds_in(verify(open_bytes(bytes)).findings), "checksum base, checksum tied");
}

TEST_CASE("Special torch tensors and foreign objects go only to torch") {
  const Scratch scratch;
  const Checkpoint special = open("fixtures/torch/special.pt");
  const std::string refusal = error_from([&] { save(special, scratch / "a.safetensors"); });
  for (const auto* part : {"quantized tensors ('quantized')", "sparse_coo tensors ('sparse')",
                           "which have no data ('meta')", "(--to): torch"}) {
    CHECK_HAS(refusal, part);
  }
  save(special, scratch / "a.pt");
  CHECK(differences(special, open(scratch / "a.pt")).empty());
  CHECK_FAILS(save(open("fixtures/torch/lightning.ckpt"), scratch / "a.pkl"), "argparse.Namespace");
  CHECK_FAILS(save(open("fixtures/torch/module.pt"), scratch / "a.pdparams"), "--state-dict");
}

TEST_CASE("Classes that run code are listed even if their result is thrown away") {
  const Checkpoint hidden = open_bytes("\x80\2cos\nsystem\nU\2id\x85R0}.");
  CHECK(summarize(hidden).foreign_classes == std::vector<std::string>{"os.system"});
  CHECK(warning_kinds(hidden.warnings()) == "discarded-call runs-code ");
  CHECK_HAS(
      warning_kinds(open_bytes("\x80\2cbuiltins\neval\nU\1"s + "1\x85R.", "a.pdparams").warnings()),
      "runs-code");
  CHECK_HAS(warning_kinds(open_bytes("\x80\4ctorch\nserialization.os.system\n.").warnings()),
            "runs-code");
}

TEST_CASE("PyText snapshots are written as version 3") {
  const Scratch scratch;
  save(checkpoint_of(
           R"({"data_state": null, "config_json": {"a": 1}, "model_state": {"w": "float32:2"}})"),
       scratch / "v1.pt");
  const Checkpoint first = open(scratch / "v1.pt");
  CHECK(first.format() == "pytext");
  CHECK(*find_pair(summarize(first).properties, "version") == "1");
  save(first, scratch / "v3.pt", to_format("pytext"));
  CHECK(names_in(open(scratch / "v3.pt")) ==
        "data_state config_json.a model_state.w pytext_serialization_version tensorizers "
        "training_state");
  CHECK_FAILS(save(checkpoint_of(R"({"w": "float32:2"})"), scratch / "bad.pt", to_format("pytext")),
              "model_state");
}

TEST_CASE("Safetensors gets the checks of the reference reader") {
  const std::string a = entry("a", "[2]", 0, 2);
  CHECK_FAILS(open_safetensors("{" + a + "}", 3), "1 stray byte");
  CHECK_FAILS(open_safetensors("{" + a + "}", 1), "truncated");
  CHECK_FAILS(open_safetensors("{" + a + "," + entry("b", "[2]", 1, 3) + "}", 3), "overlaps");
  CHECK_FAILS(open_safetensors("{" + a + "," + entry("b", "[2]", 3, 5) + "}", 5), "follows a gap");
  CHECK_FAILS(open_safetensors("{" + entry("a", "[3]", 0, 2) + "}", 2), "is not the size of");
  CHECK_FAILS(open_safetensors("{" + entry("a", "[2.0]", 0, 2) + "}", 2), "list of integers");
  CHECK_FAILS(open_safetensors("{" + entry("a", "[3]", 0, 2, "F4") + "}", 2), "is not the size of");
  CHECK_FAILS(open_safetensors("{" + entry("a", "[2]", 0, 2, "X9") + "}", 2),
              "not a safetensors dtype");
  CHECK_FAILS(open_safetensors("{" + a + "}\0"s, 2), "NUL");
  CHECK_FAILS(open_safetensors(R"({"__metadata__":{"a":1}})", 0), "is not a string");
  CHECK_FAILS(open_safetensors(R"({"__metadata__":{"ckpt.structure.v2":"0"}})", 0), "newer ckpt");
  CHECK(names_in(open_safetensors(R"( {"__metadata__":null,"":["U8",[],[0,1]]} )", 1)).empty());
  CHECK(open_safetensors("{" + entry("a", "[9]", 0, 9) + "," + a + "}", 2).tensor("a").shape ==
        Shape{2});
  // The length of this header starts like a pickle.
  CHECK(open_safetensors("{" + a + "}" + std::string(0x280 - a.size() - 2, ' '), 2).format() ==
        "safetensors");
}

TEST_CASE("Nesting that no longer fits the tensors is ignored with a warning") {
  const Checkpoint edited =
      open_safetensors(R"({"__metadata__":{"ckpt.structure.v1":"[{\"tensor\":\"0\"}]"},)" +
                           entry("new", "[1]", 0, 1) + "}",
                       1);
  CHECK(names_in(edited) == "new");
  CHECK(warning_kinds(edited.warnings()) == "stale-structure ");
}

TEST_CASE("Shards of each format read as one checkpoint") {
  const Checkpoint source =
      checkpoint_of(R"({"a": "float32:10", "b": "float32:10", "c": "float32:100"})");
  for (const auto& [format, last] : {std::pair("safetensors", "model-00002-of-00002.safetensors"),
                                     std::pair("torch", "pytorch_model-00002-of-00002.bin"),
                                     std::pair("paddle", "model_state-00002-of-00002.pdparams")}) {
    const Scratch scratch;
    SaveOptions options = to_format(format);
    options.max_shard_size = 80;
    const SaveReport report = save(source, scratch / "out", options);
    CHECK(differences(source, open(scratch / "out")).empty());
    CHECK(differences(source, open(report.files.back().path)).empty());
    CHECK(names_in(open(scratch / "out" + "/" + last)) == "c");
    remove_tree(scratch / "out" + "/" + last);
    CHECK_FAILS(open(scratch / "out"), "a shard is missing: '"s + last);
  }
  CHECK_FAILS(open_bytes(R"({"weight_map": {"a": "../x.bin"}})", "m.index.json"), "lies outside");
}

TEST_CASE("Replacing shards deletes nothing on the word of an index that leads outside") {
  const Scratch scratch;
  const Checkpoint source = checkpoint_of(R"({"a": "float32:10", "b": "float32:100"})");
  SaveOptions options = to_format("safetensors");
  options.max_shard_size = 80;
  options.force = true;
  save(source, scratch / "out", options);
  write_file(scratch / "out/mine.safetensors", "mine");
  write_file(scratch / "out/model.safetensors.index.json",
             R"({"weight_map": {"a": "mine.safetensors", "b": "../x.safetensors"}})");
  save(source, scratch / "out", options);
  CHECK(read_file(scratch / "out/mine.safetensors") == "mine");
  CHECK(differences(source, open(scratch / "out")).empty());
}

TEST_CASE("A repeated safetensors name keeps its first place and its last entry") {
  const std::string header = "{" + entry("a", "[3]", 0, 3) + "," + entry("a", "[1]", 2, 3) + "," +
                             entry("b", "[2]", 0, 2) + "}";
  std::string bytes;
  append_number<std::uint64_t>(bytes, header.size());
  const Checkpoint checkpoint = open_bytes(bytes + header + "xyz");
  CHECK(names_in(checkpoint) == "a b");
  CHECK(bytes_in(checkpoint.tensor("a")) == "z");
  CHECK(bytes_in(checkpoint.tensor("b")) == "xy");
}

TEST_CASE("NumPy strings pass between NumPy formats only") {
  const Scratch scratch;
  const Checkpoint source = open("fixtures/numpy/strings.npz");
  CHECK(summarize(source).tensors[0].dtype == "<U3");
  save(source, scratch / "a.npz");
  CHECK(differences(source, open(scratch / "a.npz")).empty());
  CHECK_FAILS(save(source, scratch / "a.pt"), "NumPy arrays of type <U3 ('labels')");
}

}  // namespace ckpt::test
