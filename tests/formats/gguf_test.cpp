#include <sstream>

#include "kernels/instruction_set.h"
#include "model/names.h"
#include "sources/quantized/block_types.h"
#include "support/helpers.h"
#include "support/real_files.h"

namespace ckpt::test {
namespace {

Transforms dequantizing() {
  Transforms transforms;
  transforms.dequantize = DType::float32;
  transforms.allow_unmatched = true;
  return transforms;
}

std::string as_gguf(const Checkpoint& checkpoint) {
  std::ostringstream bytes;
  save(checkpoint, bytes, to_format("gguf"));
  return bytes.str();
}

}  // namespace

TEST_CASE("GGUF fixtures dequantize to ggml's bits") {
  check_fixtures("gguf", dequantizing());
}

TEST_CASE("GGUF files of the corpus dequantize to ggml's bits") {
  for (const char* prefix : {"common-types", "version-2", "split"})
    check_corpus("gguf", prefix, dequantizing());
}

TEST_CASE("GGUF is rewritten byte for byte") {
  for (const char* name : {"types", "rare", "model"}) {
    const std::string path = fmt::format("fixtures/gguf/{}.gguf", name);
    CHECK(as_gguf(open(path)) == read_file(path));
  }
  CHECK(as_gguf(open("fixtures/gguf/model-00002-of-00003.gguf")) ==
        read_file("fixtures/gguf/model.gguf"));
}

TEST_CASE("GGUF blocks give the same bits in any range and with any instruction set") {
  const Checkpoint checkpoint = open("fixtures/gguf/types.gguf");
  const Contents& contents = contents_of(checkpoint);
  int types = 0;
  for (const Named& tensor : named_tensors(contents.graph, contents.root)) {
    if (block_type_of(contents.graph, tensor.value) == nullptr) continue;
    INFO(tensor.name);
    ++types;
    const Tensor numbers = numbers_of(contents.graph, tensor.value).value();
    const std::string whole = bytes_in(numbers);
    for (const std::size_t begin : {0U, 1U, 124U, 128U, 1023U, 1024U, 1500U}) {
      for (const std::size_t size : {1U, 4U, 128U, 1024U, 2051U}) {
        std::string part(size, '\0');
        numbers.storage->read(begin, writable_bytes(part));
        CHECK(part == whole.substr(begin, size));
      }
    }
    for (const auto set : {InstructionSet::baseline, InstructionSet::sse4, InstructionSet::avx2}) {
      const InstructionSet before = instruction_set_cap.exchange(set);
      CHECK(bytes_in(numbers) == whole);
      instruction_set_cap = before;
    }
  }
  CHECK(types == 13);
}

TEST_CASE("GGUF files that are damaged give an error or a valid result") {
  damage_fixture("gguf", "types.gguf", 60);
  damage_fixture("gguf", "model-00002-of-00003.gguf", 10);
}

TEST_CASE("GGUF headers with any bit flipped are refused or survive a rewrite") {
  const std::string whole = read_file("fixtures/gguf/types.gguf");
  int rewritten = 0;
  for (std::size_t at = 8; at < 2000; at += 7) {
    INFO("at " << at);
    std::string flipped = whole;
    flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
    Checkpoint read;
    std::string written;
    if (error_from([&] { written = as_gguf(read = open_bytes(flipped)); }) != "no error") continue;
    CHECK(differences(read, open_bytes(written)).empty());
    ++rewritten;
  }
  CHECK(rewritten > 50);
}

}  // namespace ckpt::test
