#include "codecs/json.h"
#include "codecs/npy_header.h"
#include "codecs/pickle_reader.h"
#include "codecs/zip_reader.h"
#include "codecs/zip_writer.h"
#include "engine/write_engine.h"
#include "model/value_text.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

using namespace std::string_literals;

std::string unpickled(const std::string& bytes) {
  Graph graph;
  return to_json(graph, read_pickle(graph, memory_source(bytes)).root);
}

NpyHeader header_of(const std::string& text) {
  return read_npy_header(
      *memory_source("\x93NUMPY\1\0"s + static_cast<char>(text.size()) + '\0' + text));
}

}  // namespace

TEST_CASE("The pickle reader knows the opcodes of protocol 0") {
  CHECK(unpickled("(I1\nI01\nI00\nL-5L\nF0.5\nNl.") == "[1, true, false, -5, 0.5, null]");
  CHECK(unpickled("(S'a\\n\\x41\\101\\''\nV\\u6743\xe9\nt.") == R"(["a\nAA'", "权é"])");
  CHECK(unpickled("(dp7\nS'k'\n(lp900\nI1\nasS'j'\ng900\ns.") == R"({"k": [1], "j": [1]})");
  CHECK(unpickled("(I1\nim\nC\n(dS'x'\nI2\nsb.") ==
        R"({"class": "m.C", "args": [1], "state": {"x": 2}})");
  CHECK(unpickled("(I1\n2I3\n0(I4\n1(0Pid\nl.") ==
        R"json([1, 1, {"class": "(unnamed)", "args": ["id"]}])json");
}

TEST_CASE("The pickle reader knows the binary opcodes") {
  CHECK(unpickled("(K\xffM\0\1J\xff\xff\xff\xffG\x3f\xf8\0\0\0\0\0\0\x88\x89t."s) ==
        "[255, 256, -1, 1.5, true, false]");
  CHECK(unpickled("\x8a\0\x8a\1\x80\x8b\x09\0\0\0\0\0\0\0\0\0\0\0\1\x87."s) ==
        "[0, -128, 18446744073709551616]");
  CHECK(
      unpickled(
          "(U\1aT\1\0\0\0bX\1\0\0\0c\x8c\1d\x8d\1\0\0\0\0\0\0\0eC\1fB\1\0\0\0g\x8e\1\0\0\0\0\0\0\0h\x98l."s) ==
      R"(["a", "b", "c", "d", "e", "f", "g", "h"])");
  CHECK(
      unpickled(
          "\x80\5\x95\2\0\0\0\0\0\0\0]\x94(\x8f(K\1\x90(K\2\x91K\3\x85q\5h\5r\6\0\0\0j\6\0\0\0e."s) ==
      "[[1], [2], [3], [3], [3]]");
  CHECK(unpickled("\x8c\1m\x8c\3A.B\x93)}\x8c\1kK\1s\x92K\2a(K\3K\4u.") ==
        R"({"class": "m.A.B", "args": [], "kwargs": {"k": 1}, "items": [2], "entries": {"3": 4}})");
  CHECK(unpickled("(\x82\1\x83\2\0\x84\3\0\0\0(cm\nC\no\x86t."s) ==
        R"(["<extension>.1", "<extension>.2", ["<extension>.3", {"class": "m.C", "args": []}]])");
  CHECK(json_of(open_bytes("\x80\5\x96\1\0\0\0\0\0\0\0z."s)) == "\"z\"");
  CHECK_FAILS(unpickled("\x97."), "unsupported: the pickle keeps its data in out-of-band buffers");
}

TEST_CASE("A bad pickle is refused with its offset") {
  CHECK_FAILS(unpickled("N\xff"), "damaged: bad pickle at byte 1: 0xff is not an opcode");
  CHECK_FAILS(unpickled("]a."), "bad pickle at byte 1");
  CHECK_FAILS(unpickled("h\3."), "memo entry 3");
  CHECK_FAILS(unpickled("(Nd."), "a key has no value");
  CHECK_FAILS(unpickled("N\x8e\xff\xff\xff\xff\xff\xff\xff\x7f."),
              "truncated: 9223372036854775807 bytes are needed at byte 10");
}

TEST_CASE("Deep nesting is read without recursion and then refused") {
  const std::string deep = "\x80\2" + std::string(300'000, ']') + std::string(299'999, 'a') + ".";
  CHECK_FAILS(names_in(open_bytes(deep)), "values are nested more than 1000 levels deep");
  Graph graph;
  CHECK_FAILS(parse_json(graph, std::string(100'000, '[')), "limit");
}

TEST_CASE("Python 2 strings keep their bytes") {
  const Checkpoint old = open_bytes("\x80\2}(U\1aU\2x\xc3U\1bU\2\xc3\xa9u.");
  const Contents& contents = contents_of(old);
  CHECK(canonical_text(contents.graph, contents.graph.find(contents.root, "a")) == "bytes:78c3");
  CHECK(canonical_text(contents.graph, contents.graph.find(contents.root, "b")) == "\"é\"");
}

TEST_CASE("Npy headers are Python literals") {
  const NpyHeader old = header_of("{\"shape\":(3L,2L),'fortran_order':True,'descr':'>f4'}");
  CHECK(old.shape == Shape{3, 2});
  CHECK((old.fortran_order && old.big_endian && old.dtype == DType::float32));
  CHECK(header_of("{'descr': [('a', '<U3'), ('b', '<M8[ns]', (2,))], 'fortran_order': False, "
                  "'shape': (), }")
            .item_size == 28);
  CHECK_FAILS(header_of("{'descr': '<f4', 'shape': ()}"), "damaged: the npy header is malformed");
  CHECK_FAILS(header_of("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"), "malformed");
  CHECK(npy_preamble("'<f4'", false, {3}).size() == 128);
}

TEST_CASE("A zip of more than 65535 members reads back with true CRCs") {
  ZipWriter writer;
  for (int i = 0; i < 70'000; ++i)
    writer.add(std::to_string(i), PlannedBytes(std::to_string(i * 7)));
  std::string bytes;
  write_stream(
      writer.finish(),
      [&](auto block) { bytes.append(reinterpret_cast<const char*>(block.data()), block.size()); },
      {.threads = 32}, [] {});
  const ZipArchive archive(memory_source(bytes));
  REQUIRE(archive.checksums().size() == 70'000);
  CHECK(read_string(*archive.find("69999")->data, 0, 6) == "489993");
  CHECK(error_from([&] {
          for (const ZipMember& member : archive.members()) member.check();
        }) == "no error");
}

}  // namespace ckpt::test
