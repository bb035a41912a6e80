#include <cmath>

#include "ckpt/inspect.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

Checkpoint of_tensors(const std::vector<std::pair<std::string, Tensor>>& tensors) {
  Checkpoint checkpoint;
  for (const auto& [name, tensor] : tensors) checkpoint.add(name, tensor);
  return checkpoint;
}

VerifyOptions within(double absolute) {
  VerifyOptions options;
  options.tolerance = Tolerance{absolute, 0};
  return options;
}

}  // namespace

TEST_CASE("Order and container types do not count but plain values do") {
  CHECK(differences(checkpoint_of(R"({"a": [1, {}], "b": 2})"),
                    checkpoint_of(R"({"b": 2, "a.1": [], "a": {"0": 1}})"))
            .empty());
  CHECK(differences(checkpoint_of(R"({"a": 1, "b": 1, "c": 0.0, "d": "x", "e": 1})"),
                    checkpoint_of(R"({"a": 1.0, "b": true, "c": -0.0, "d": "y", "e": "int8:"})")) ==
        "dtype e, value a, value b, value c, value d");
  CHECK(differences(checkpoint_of("{}"), checkpoint_of("{}")) == "empty");
}

TEST_CASE("All differences are listed with the worst first") {
  const Checkpoint expected = of_tensors({{"small", floats({2}, {1, 2})},
                                          {"large", floats({2, 2}, {1, 2, 3, 4})},
                                          {"nan", floats({}, {1})},
                                          {"wide", floats({2}, {1, 1})},
                                          {"gone", floats({}, {0})}});
  const Checkpoint actual = of_tensors({{"small", floats({2}, {1, 2.5})},
                                        {"large", floats({2, 2}, {1, 3, 3, 9})},
                                        {"nan", floats({}, {NAN})},
                                        {"wide", floats({1}, {1})},
                                        {"new", floats({}, {0})}});
  const std::vector<Finding> findings = verify(expected, actual).findings;
  REQUIRE(kinds_in(findings) ==
          "missing gone, unexpected new, shape wide, value nan, value large, value small");
  CHECK(findings[4].mismatched == 2);
  CHECK(findings[4].max_abs == 5);
  CHECK(findings[4].first_index == Shape{0, 1});
  CHECK(findings[4].max_index == Shape{1, 1});
}

TEST_CASE("A tolerance crosses floating dtypes and leaves integers exact") {
  const Checkpoint expected = of_tensors(
      {{"w", floats({1}, {1.001F})}, {"step", tensor_of<std::int64_t>(DType::int64, {}, {100})}});
  const Checkpoint actual =
      of_tensors({{"w", tensor_of<std::uint16_t>(DType::bfloat16, {1}, {16256})},
                  {"step", tensor_of<std::int64_t>(DType::int64, {}, {101})}});
  CHECK(differences(expected, actual) == "dtype w, value step");
  CHECK(kinds_in(verify(expected, actual, within(5)).findings) == "value step");
  CHECK(kinds_in(verify(expected, actual, within(1e-4)).findings) == "value step, value w");
  CHECK_FAILS(verify(expected, actual, within(NAN)), "usage");
}

TEST_CASE("Verify hints at prefixes and transpositions") {
  const Checkpoint source = checkpoint_of(
      R"({"wide": "float32:2x3", "square": "float32:3x3", "other": "float32:3x3", "fc.b": "int8:1"})");
  const Checkpoint changed = of_tensors({{"wide", transposed(source.tensor("wide"))},
                                         {"square", transposed(source.tensor("square"))},
                                         {"other", source.tensor("square")},
                                         {"module.fc.b", source.tensor("fc.b")}});
  const std::vector<Finding> findings = verify(source, changed).findings;
  REQUIRE(findings.size() == 5);
  for (const Finding& finding : findings) {
    if (finding.name == "other") {
      CHECK(finding.hint.empty());
    } else {
      CHECK_HAS(spell(finding.hint_wording, as_flag),
                finding.name.ends_with("fc.b") ? "--add-prefix 'module.'" : "transpose");
    }
  }
}

TEST_CASE("Non-finite and all-zero tensors are found") {
  VerifyOptions options;
  options.finite = true;
  options.nonzero = {"*.w_0"};
  const std::vector<Finding> findings =
      verify(of_tensors({{"a.w_0", floats({2}, {0, -0.0F})},
                         {"b.w_0", floats({3}, {0, INFINITY, NAN})},
                         {"b.b_0", floats({}, {0})}}),
             options)
          .findings;
  REQUIRE(kinds_in(findings) == "non-finite b.w_0, all-zero a.w_0");
  CHECK(findings[0].mismatched == 2);
  CHECK(findings[0].first_index == Shape{1});
}

TEST_CASE("Digests and statistics depend on neither threads nor memory order") {
  const Scratch scratch;
  const Checkpoint strided =
      of_tensors({{"w", transposed(checkpoint_of(R"("float32:1500x1501")").tensor("tensor"))}});
  save(strided, scratch / "dense.npz");
  const Checkpoint dense = open(scratch / "dense.npz");
  VerifyOptions options;
  options.write_manifest = scratch / "one.json";
  verify(dense, options, {.threads = 1});
  options.write_manifest = scratch / "many.json";
  verify(strided, options, {.threads = 32});
  CHECK(read_file(scratch / "one.json") == read_file(scratch / "many.json"));
  const Statistics one = statistics(dense, {.threads = 1})[0].value();
  const Statistics many = statistics(strided, {.threads = 32})[0].value();
  CHECK(one.mean == many.mean);
  CHECK(one.standard_deviation == many.standard_deviation);
  CHECK(one.histogram == many.histogram);
}

TEST_CASE("A quantized tensor's scale is part of its data") {
  const Scratch scratch;
  const Checkpoint original = open("fixtures/torch/special.pt");
  Checkpoint changed = original;
  Graph& graph = contents_of(changed).graph;
  graph.set_item(graph.tensor(graph.find(contents_of(changed).root, "quantized")).details, 1,
                 graph.add_real(0.2));
  CHECK(differences(original, changed) == "value quantized#details.1");
  VerifyOptions options;
  options.write_manifest = scratch / "m.json";
  verify(original, options);
  std::swap(options.manifest, options.write_manifest);
  CHECK(verify(original, options).findings.empty());
  CHECK(kinds_in(verify(changed, options).findings) == "checksum quantized");
}

}  // namespace ckpt::test
