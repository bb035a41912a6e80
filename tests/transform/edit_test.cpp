#include "transform/edit.h"

#include "ckpt/async.h"
#include "ckpt/inspect.h"
#include "ckpt/ranks.h"
#include "ckpt/transform.h"
#include "ckpt/tree.h"
#include "formats/common/annotations.h"
#include "sources/arithmetic/summed.h"
#include "sources/concat.h"
#include "sources/views.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

using Change = std::function<void(Checkpoint&)>;

/// `make` is given the first two tensors.
Change editing(const std::function<std::vector<Edit>(const Tensor&, const Tensor&)>& make) {
  return [=](Checkpoint& checkpoint) {
    Contents& contents = contents_of(checkpoint);
    const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
    const auto view = [&](std::size_t i) { return contents.graph.tensor(tensors[i].value).view; };
    apply_edits(contents, tensors, make(view(0), view(1)), "the step");
  };
}

Change transforming(const std::function<void(Transforms&)>& choose) {
  return [=](Checkpoint& checkpoint) {
    Transforms transforms;
    choose(transforms);
    transform(checkpoint, transforms);
  };
}

std::vector<Edit> split_first(const Tensor& first, const Tensor& /*second*/) {
  return {{{0}, {{slice_along(first, 0, 0, 1), "m.q"}, {slice_along(first, 0, 1, 1), "m.k"}}}};
}

std::vector<Edit> fuse_both(const Tensor& first, const Tensor& second) {
  const std::vector<TensorBox> boxes = {{{0, 0}, {2, 2}, dense_bytes(first)},
                                        {{2, 0}, {2, 2}, dense_bytes(second)}};
  return {{{0, 1}, {{concat_boxes(DType::float32, {4, 2}, boxes), "m.fused"}}}};
}

Tensor doubled(const Tensor& tensor) {
  return make_tensor(tensor.dtype, tensor.shape,
                     summed(tensor.dtype, {dense_bytes(tensor), dense_bytes(tensor)}, ""));
}

std::vector<Edit> double_each(const Tensor& first, const Tensor& second) {
  return {{{0}, {{doubled(first)}}, "double"}, {{1}, {{doubled(second)}}, "double"}};
}

/// Each keeps both tensors, under the same change.
std::vector<std::pair<std::string, Change>> changes_of_each() {
  return {
      {"select", transforming([](Transforms& t) { t.include = {"m.*"}; })},
      {"flatten", transforming([](Transforms& t) { t.tensors_only = true; })},
      {"rename", transforming([](Transforms& t) { t.add_prefix = "x."; })},
      {"view", transforming([](Transforms& t) {
         t.view_dtypes = {{DType::float32, DType::int32}};
       })},
      {"transpose", transforming([](Transforms& t) { t.transpose = {"*"}; })},
      {"cast", transforming([](Transforms& t) { t.casts = {{DType::float64}}; })},
      {"compute", editing(double_each)},
      {"cut",
       [](Checkpoint& c) {
         c = cut_for_rank(c, {{{"*", 0}}, {}}, {1, 2});
       }},
      {"merge",
       [](Checkpoint& c) {
         c = merge_ranks({c, c}, {{{"*", 1}}, {}});
       }},
      {"sum",
       [](Checkpoint& c) {
         c = merge_ranks({c, c}, {{}, {"*"}});
       }},
      {"tree", [](Checkpoint& c) { c = from_tree(to_tree(c, TreeDetail::exact)); }},
  };
}

Checkpoint two_matrices(const Tensor& first, const Tensor& second) {
  Checkpoint inner;
  inner.add("a", first);
  inner.add("b", second);
  Checkpoint checkpoint;
  checkpoint.set_json("epoch", "1");
  checkpoint.add("m", inner);
  checkpoint.set_json("step", "2");
  return checkpoint;
}

Checkpoint sample() {
  return two_matrices(floats({2, 2}, {1, 2, 3, 4}), floats({2, 2}, {5, 6, 7, 8}));
}

}  // namespace

TEST_CASE("What an edit gives stands where the first tensor that it takes stood") {
  Checkpoint split = sample();
  editing(split_first)(split);
  CHECK(names_in(split) == "epoch m.q m.k m.b step");
  CHECK(values_in<float>(split.tensor("m.k")) == std::vector<float>{3, 4});
  Checkpoint fused = sample();
  editing(fuse_both)(fused);
  CHECK(json_of(fused) == R"({"epoch": 1, "m": {"fused": "<tensor float32 [4, 2]>"}, "step": 2})");
  CHECK(values_in<float>(fused.tensor("m.fused")) == std::vector<float>{1, 2, 3, 4, 5, 6, 7, 8});
}

TEST_CASE("An edit whose names do not fit is refused") {
  const auto error_of_naming = [](const std::string& name) {
    Checkpoint checkpoint = sample();
    return error_from([&] {
      editing([&](const Tensor& first, const Tensor&) {
        return std::vector<Edit>{{{0}, {{first, name}}}};
      })(checkpoint);
    });
  };
  CHECK_HAS(error_of_naming("m.b"), "the step would give two values the name 'm.b'");
  CHECK_HAS(error_of_naming("other.a"), "out of its dict");
  CHECK(error_of_naming("m.c") == "no error");
}

TEST_CASE("An edit passes annotations on unless they depend on the strides that it changes") {
  Checkpoint checkpoint = sample();
  Contents& contents = contents_of(checkpoint);
  const auto node = [&](const char* name) -> TensorNode& {
    return contents.graph.tensor(find_named(contents.graph, contents.root, name));
  };
  node("m.a").annotations = node("m.b").annotations = {&kKeepStrides, &kOptimizerState};
  transforming([](Transforms& t) {
    t.transpose = {"m.a"};
    t.casts = {{DType::float16}};
  })(checkpoint);
  CHECK(node("m.a").annotations == AnnotationList{&kOptimizerState});
  CHECK(node("m.b").annotations == AnnotationList{&kKeepStrides, &kOptimizerState});
}

TEST_CASE("Ties survive every kind of step") {
  const Tensor tied = floats({2, 2}, {1, 2, 3, 4});
  for (const auto& [kind, change] : changes_of_each()) {
    CAPTURE(kind);
    Checkpoint checkpoint = two_matrices(tied, tied);
    change(checkpoint);
    CHECK(summarize(checkpoint).tensors.at(1).same_as.has_value());
    Checkpoint apart = sample();
    change(apart);
    CHECK_FALSE(summarize(apart).tensors.at(1).same_as.has_value());
  }
}

TEST_CASE("A bad CRC stops a save after every kind of step") {
  const Scratch scratch;
  save(sample(), scratch / "a.pt");
  std::string bytes = read_file(scratch / "a.pt");
  bytes[bytes.find(bytes_in(sample().tensor("m.a")))] ^= 1;
  write_file(scratch / "a.pt", bytes);

  auto changes = changes_of_each();
  changes.emplace_back("split", editing(split_first));
  changes.emplace_back("fuse", editing(fuse_both));
  changes.emplace_back("add",
                       [](Checkpoint& c) { c = two_matrices(c.tensor("m.a"), c.tensor("m.b")); });
  for (const auto& [kind, change] : changes) {
    CAPTURE(kind);
    Checkpoint checkpoint = open(scratch / "a.pt");
    change(checkpoint);
    CHECK_FAILS(save(checkpoint, scratch / "b.safetensors"), "checksum mismatch");
    CHECK_FAILS(async_save(checkpoint, scratch / "b.safetensors").wait(), "checksum mismatch");
  }
  Checkpoint rest = open(scratch / "a.pt");
  transforming([](Transforms& t) { t.exclude = {"m.a"}; })(rest);
  CHECK(save(rest, scratch / "b.safetensors").tensors == 1);
}

}  // namespace ckpt::test
