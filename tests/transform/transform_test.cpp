#include "ckpt/transform.h"

#include "ckpt/inspect.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

Checkpoint transformed(Checkpoint checkpoint, const std::function<void(Transforms&)>& choose) {
  Transforms transforms;
  choose(transforms);
  transform(checkpoint, transforms);
  return checkpoint;
}

std::string dtypes_of(const Checkpoint& checkpoint) {
  std::string text;
  for (const TensorInfo& tensor : summarize(checkpoint).tensors)
    text += tensor.dtype + (tensor.same_as ? "= " : " ");
  return text;
}

std::string actions(Checkpoint checkpoint, Preset preset, const Checkpoint* like = nullptr) {
  Transforms transforms;
  transforms.preset = preset;
  transforms.like = like;
  std::string text;
  for (const Decision& decision : transform(checkpoint, transforms))
    text += decision.action + " " + decision.name + ", ";
  return text;
}

}  // namespace

TEST_CASE("Selecting keeps the names of what remains") {
  const Checkpoint source = checkpoint_of(R"({"a": [1, 2, {"x": 3}], "b": {"c": 4}, "ab": 5})");
  CHECK(names_in(transformed(source, [](auto& t) {
          t.exclude = {"a.1", "b.c"};
        })) == "a.0 a.2.x ab");
  CHECK(names_in(transformed(source, [](auto& t) { t.include = {"a"}, t.exclude = {"*.x"}; })) ==
        "a.0 a.1");
  CHECK(names_in(transformed(source, [](auto& t) { t.root = "a.2"; })) == "x");
  CHECK(names_in(transformed(checkpoint_of(R"({"m.w": 1, "mm.w": 2})"),
                             [](auto& t) { t.root = "m"; })) == "w");
  CHECK_FAILS(transformed(source, [](auto& t) { t.include = {"b.d"}; }),
              "'b.d' matches nothing; the nearest names are 'b.c'");
  CHECK_FAILS(transformed(source, [](auto& t) { t.exclude = {"*"}; }), "the selection is empty");
  CHECK(transformed(source, [](auto& t) { t.exclude = {"z"}, t.allow_unmatched = true; })
            .warnings()
            .size() == 1);
}

TEST_CASE("What is excluded does not come back through a cycle") {
  const Checkpoint cyclic = open_bytes("\x80\2}q\1(U\6secretK\1U\5child}U\6parenth\1su.");
  CHECK(json_of(transformed(cyclic, [](auto& t) { t.exclude = {"secret"}; })) ==
        R"({"child": {"parent": "<cycle>"}})");
}

TEST_CASE("Values that all refer to each other are named once") {
  Checkpoint clique = checkpoint_of(
      R"({"w": "float32:1", "peers": [[], [], [], [], [], [], [], [], [], [], [], [], [], [], []]})");
  Graph& graph = contents_of(clique).graph;
  const auto peers = graph.items(graph.find(contents_of(clique).root, "peers"));
  for (const Value peer : peers) graph.set_items(peer, peers);
  CHECK(summarize(clique).values < 15 * 16);
  CHECK(names_in(transformed(clique, [](auto& t) { t.exclude = {"peers"}; })) == "w");
  const Scratch scratch;
  save(clique, scratch / "a.pt");
  CHECK(differences(clique, open(scratch / "a.pt")).empty());
}

TEST_CASE("Taking part of a pickled module is never silent") {
  const Checkpoint module = open("fixtures/torch/module.pt");
  CHECK_HAS(transformed(module, [](auto& t) { t.state_dict = true; }).warnings().at(0).message,
            "'scratch'");
  CHECK(transformed(module, [](auto& t) { t.exclude = {"0.bias"}; }).warnings().at(0).kind ==
        "object-changed");
}

TEST_CASE("A pickled module gives its state dict") {
  const Checkpoint module = open("fixtures/torch/module.pt");
  CHECK(names_in(transformed(module, [](auto& t) { t.state_dict = true; })) ==
        "0.weight 0.bias 1.weight 1.bias 1.running_mean 1.running_var 1.num_batches_tracked");
  CHECK(json_of(transformed(module, [](auto& t) { t.include = {"0.bias"}; })) ==
        R"({"0": {"bias": "<tensor float32 [4]>"}})");
}

TEST_CASE("Renaming rules chain and never merge two names") {
  const Checkpoint source = checkpoint_of(R"({"model": {"a1": 1, "a2": 2}, "sub_model.w": 3})");
  CHECK(names_in(transformed(source, [](auto& t) {
          t.strip_prefix = {"model."}, t.add_prefix = "n.", t.rename = {R"(a(\d)=\1a)", "a$=b"};
        })) == "n.1b n.2b n.sub_model.w");
  CHECK_FAILS(transformed(source, [](auto& t) { t.rename = {R"(\d=)"}; }),
              "two values the name 'model.a'");
  CHECK_FAILS(transformed(source, [](auto& t) { t.rename = {"(=x"}; }), "bad regex");
  CHECK_FAILS(transformed(source, [](auto& t) { t.rename = {R"(a=\1)"}; }), "bad replacement");
  CHECK_FAILS(transformed(source, [](auto& t) { t.strip_prefix = {"module."}; }),
              "matches nothing");
}

TEST_CASE("Casts spare integers and the last rule wins and ties survive") {
  Checkpoint source = checkpoint_of(
      R"({"w": "float32:2x3", "n": "int64:", "mask": "bool:2", "norm": "float64:2"})");
  source.add("tied", source.tensor("w"));
  CHECK(dtypes_of(transformed(source, [](auto& t) {
          t.casts = {{DType::bfloat16}, {DType::float32, "no*"}};
        })) == "bfloat16 int64 bool float32 bfloat16= ");
  CHECK(dtypes_of(transformed(source, [](auto& t) {
          t.casts = {{DType::float16, "tied"}, {DType::uint8, "", DType::boolean}};
        })) == "float32 int64 uint8 float64 float16 ");
  CHECK(dtypes_of(transformed(source, [](auto& t) {
          t.transpose = {"*"}, t.casts = {{DType::float16}};
        })) == "float16 int64 bool float16 float16= ");
  CHECK_FAILS(transformed(source,
                          [](auto& t) {
                            t.casts = {{DType::float16, "n"}};
                          }),
              "matches no tensor");
}

TEST_CASE("One node under two names can be changed under just one") {
  const Checkpoint views =
      transformed(open("fixtures/torch/views.pt"), [](auto& t) { t.transpose = {"tied"}; });
  CHECK(views.tensor("base").shape == Shape{6, 4});
  CHECK(bytes_in(views.tensor("tied")) == bytes_in(views.tensor("transposed")));
}

TEST_CASE("An overflow stops the save unless it is allowed") {
  const Scratch scratch;
  Checkpoint source;
  source.add("w", floats({2}, {1, 70000}));
  const auto halved = [&](bool allow) {
    return transformed(source,
                       [&](auto& t) { t.casts = {{DType::float16}}, t.allow_overflow = allow; });
  };
  CHECK_FAILS(save(halved(false), scratch / "a.pt"), "'w': the value 70000 overflows float16");
  CHECK(values_in<std::uint16_t>(halved(true).tensor("w")) ==
        std::vector<std::uint16_t>{0x3C00, 0x7C00});
}

TEST_CASE("A preset transposes on evidence and stops without it") {
  const Checkpoint linear =
      checkpoint_of(R"({"fc.weight": "float32:3x3", "fc.bias": "float32:3", "pos": "float32:2x3",
      "rnn.weight_ih_l0": "float32:2x3", "bn.running_mean": "float32:3", "bn.num_batches_tracked": "int64:"})");
  CHECK(actions(linear, Preset::torch_to_paddle) ==
        "transpose fc.weight, keep pos, keep rnn.weight_ih_l0, rename bn.running_mean, drop "
        "bn.num_batches_tracked, ");
  CHECK(actions(open("fixtures/paddle/protocol4.pdparams"), Preset::paddle_to_torch) ==
        "transpose 0.weight, rename 1._mean, rename 1._variance, add 1.num_batches_tracked, ");

  const Checkpoint bare =
      checkpoint_of(R"({"a.weight": "float32:2x3", "b.weight": "float32:2x3"})");
  CHECK_FAILS(actions(bare, Preset::torch_to_paddle), "--no-transpose GLOB");
  const Checkpoint like =
      checkpoint_of(R"({"b.weight": "float32:3x2", "a.weight": "float32:2x3"})");
  CHECK(actions(bare, Preset::torch_to_paddle, &like) == "keep a.weight, transpose b.weight, ");

  CHECK(actions(checkpoint_of(R"({"in_proj_weight": "int8:3x4", "in_proj_bias": "float32:3"})"),
                Preset::torch_to_paddle) == "transpose in_proj_weight, ");
  CHECK_FAILS(actions(checkpoint_of(R"({"l.W": "float32:3x4"})"), Preset::torch_to_paddle),
              "'l.W'");

  // GPT-2 keeps its weights the other way round, which a square one would not show.
  const Checkpoint conv1d = checkpoint_of(
      R"({"a.weight": "float32:2x6", "a.bias": "float32:6", "b.weight": "float32:2x2", "b.bias": "float32:2"})");
  CHECK_FAILS(actions(conv1d, Preset::torch_to_paddle),
              "'b.weight': it is square, and 'a.weight' is already the other way round");
}

TEST_CASE("A reference gives its order and Paddle names and must match") {
  const Checkpoint reference = open("fixtures/paddle/protocol4.pdparams");
  Checkpoint shuffled;
  for (const auto* name : {"1._variance", "1._mean", "1.bias", "1.weight", "0.bias"})
    shuffled.add(name, reference.tensor(name));
  CHECK_FAILS(transformed(shuffled, [&](auto& t) { t.like = &reference; }),
              "'0.weight': expected, but not there");
  shuffled.add("0.weight", reference.tensor("0.weight"));
  const Checkpoint result = transformed(shuffled, [&](auto& t) { t.like = &reference; });
  CHECK(names_in(result) == names_in(reference));
  CHECK(summarize(result).tensors[0].internal_name == "linear_0.w_0");
}

}  // namespace ckpt::test
