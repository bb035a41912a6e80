#include "base/big_integer.h"
#include "base/text.h"
#include "model/glob.h"
#include "model/names.h"
#include "storage/path.h"
#include "support/helpers.h"

namespace ckpt::test {

TEST_CASE("A name is the path from the root") {
  CHECK(names_in(checkpoint_of(R"({"a": {"b": [1, "int8:2"]}, "": {"": 0}, "e": [], "d": {}})")) ==
        "a.b.0 a.b.1 . e d");
  CHECK(names_in(checkpoint_of(R"("int8:2")")) == "tensor");
  CHECK(names_in(checkpoint_of("3")) == "value");
  CHECK(names_in(checkpoint_of("{}")).empty());
}

TEST_CASE("Keys that are not strings are named by number or class or position") {
  CHECK(names_in(open_bytes("\x80\x02}(J\xfb\xff\xff\xffNcm\nC\nN)NNNu.")) == "-5 m.C #2 #3");
}

TEST_CASE("Shared nodes that expand without bound are refused") {
  Graph graph;
  const auto doubled = [&](Value level) {
    for (int i = 0; i < 60; ++i) level = graph.add_container(Kind::list, std::vector{level, level});
    return level;
  };
  const Value tensors = doubled(graph.add_tensor({.view = floats({}, {1})}));
  CHECK_FAILS(named_tensors(graph, tensors), "limit: values that refer to each other expand");
  CHECK(named_tensors(graph, doubled(graph.add_none())).empty());
}

TEST_CASE("Globs match whole names") {
  CHECK(glob_matches("*.weight", "a.b.weight"));
  CHECK(glob_matches("a*b*", "ab"));
  CHECK(glob_matches("?.w", "层.w"));
  CHECK(glob_matches("[0]", "[0]"));
  CHECK_FALSE(glob_matches("weight", "fc.weight"));
  CHECK_FALSE(glob_matches("fc", "fc.weight"));
  CHECK_FALSE(glob_matches("??.w", "层.w"));
}

TEST_CASE("Dtypes are taken in their usual spellings") {
  CHECK(parse_dtype("BF16") == DType::bfloat16);
  CHECK(parse_dtype("torch.Float32") == DType::float32);
  CHECK(parse_dtype("fp16") == DType::float16);
  for (const DType dtype : all_dtypes()) CHECK(parse_dtype(to_string(dtype)) == dtype);
  CHECK_FAILS(parse_dtype("float33"), "usage: 'float33' is not a dtype");
  CHECK_FAILS(parse_dtype(""), "usage");
}

TEST_CASE("Text from files is made safe to print") {
  CHECK(printable("a\x1b[31m\n权\xff\xc2\x9b") == "a\\x1b[31m\\n权\\xff\\u009b");
  CHECK(json_string("\"\\\x01\xff权") == "\"\\\"\\\\\\u0001\\ufffd权\"");
  CHECK(json_number(1) == "1.0");
  CHECK(format_size(1023) == "1023 B");
  CHECK(format_size(1048575) == "1.0 MiB");
}

TEST_CASE("Integers of any size convert to and from decimal") {
  for (const std::string text :
       {"0", "-1", "128", "-128", "18446744073709551616", "-1180591620717411303424"}) {
    CHECK(big_integer_to_decimal(big_integer_from_decimal(text).value()) == text);
  }
  CHECK(shortest_big_integer(big_integer_from_decimal("-129").value()) == "\x7f\xff");
}

TEST_CASE("Impossible shapes and views are damage") {
  CHECK_FAILS(element_count({1 << 30, 1 << 30, 1 << 30}), "damaged: the shape");
  CHECK_FAILS(element_count({-1}), "negative");
  Tensor tensor = floats({2}, {1, 2});
  tensor.offset = 1;
  CHECK_FAILS(dense_bytes(tensor), "needs 12 bytes of a storage that has 8");
  tensor.strides = {-1};
  CHECK_FAILS(dense_bytes(tensor), "negative");
}

TEST_CASE("Paths from files stay inside their folder") {
  for (const auto* path : {"/etc/x", "../x", "a/../../x", "..", ""})
    CHECK_FALSE(stays_inside(path));
  for (const auto* path : {"a", "a/b", "a..b"}) CHECK(stays_inside(path));
}

}  // namespace ckpt::test
