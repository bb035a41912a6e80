// Compressed files, archives, `.pt2` archives and joblib dumps.
#include <atomic>

#include "codecs/archives/compression.h"
#include "runtime/job.h"
#include "sources/basic.h"
#include "storage/file_place.h"
#include "support/helpers.h"
#include "support/real_files.h"

namespace ckpt::test {

TEST_CASE("Wrapped checkpoints, pt2 archives and joblib dumps read as their producers say") {
  check_fixtures("wrappers");
  check_corpus("sharded", "export");
}

TEST_CASE("A wrapper that is cut or flipped gives an error or a valid result") {
  for (const auto* name : {"long-name.tar", "old.nemo", "weights.safetensors.zst", "model.zip",
                           "export.pt2", "arrays.joblib", "zlib.joblib"})
    damage_fixture("wrappers", name, 12);
}

TEST_CASE("Data that is stored in a wrapper stays a plain range of the file") {
  for (const auto& [file, name] :
       {std::pair("long-name.tar", "fc.bias"), std::pair("agent.zip", "policy.fc.bias"),
        std::pair("export.pt2", "fc.bias"), std::pair("arrays.joblib", "grid")}) {
    INFO(file);
    const Tensor tensor = open(std::string("fixtures/wrappers/") + file).tensor(name);
    CHECK(place_of(*tensor.storage, 0).has_value());
  }
}

TEST_CASE("Decompression stops when its job is cancelled") {
  const std::atomic<bool> cancelled = true;
  const JobScope scope(Runtime{.cancelled = &cancelled});
  for (const std::string name : {"old.nemo", "weights.safetensors.zst"}) {
    const std::string bytes = read_file("fixtures/wrappers/" + name);
    Unpacker unpacker(bytes.size());
    CHECK_FAILS(unpacker.decompress(memory_source(bytes), compression_of(bytes).value()),
                "interrupted");
  }
}

}  // namespace ckpt::test
