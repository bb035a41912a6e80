#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "base/text.h"
#include "formats/keras/config.h"
#include "formats/keras/weights.h"
#include "support/helpers.h"
#include "support/real_files.h"

namespace ckpt::test {
namespace {

bool has_hdf5() {
  return error_from([] { open("fixtures/keras/model.weights.h5"); }).find("needs the module") ==
         std::string::npos;
}

std::string imports_of(std::string_view json) {
  const std::set<std::string> names = keras_config_imports(json);
  return join({names.begin(), names.end()}, " ");
}

}  // namespace

TEST_CASE("Keras's fixtures hold what Keras says") {
  SKIP_UNLESS(has_hdf5(), "there is no module for HDF5");
  check_fixtures("keras");
}

TEST_CASE("Keras's files in the corpus hold what they should") {
  SKIP_UNLESS(has_hdf5(), "there is no module for HDF5");
  check_corpus("tensorflow", "keras");
}

TEST_CASE("A Keras file that is cut or flipped gives an error or a valid result") {
  SKIP_UNLESS(has_hdf5(), "there is no module for HDF5");
  damage_fixture("keras", "keras2-lambda.h5", 25);
  damage_fixture("keras", "model.keras", 15);
}

TEST_CASE("Damage that would crash HDF5, or keep it in a loop, is refused first") {
  SKIP_UNLESS(has_hdf5(), "there is no module for HDF5");
  struct Flip {
    const char* file;
    const char* after;  // The first place where these bytes are.
    std::size_t distance;
  };
  const Flip flips[] = {
      {"keras2-lambda.h5", "GCOL", 11},          // The size of a heap of strings.
      {"keras2-lambda.h5", "GCOL", 26},          // That of its first string.
      {"keras2-lambda.h5", "HEAP", 13},          // That of a heap of names.
      {"keras2-lambda.h5", "model_config", 23},  // That of an attribute's elements.
      {"repacked.h5", "TREE\1", 24},             // That of a chunk.
  };
  for (const Flip& flip : flips) {
    INFO(flip.after << " + " << flip.distance);
    std::string bytes = read_file(std::string("fixtures/keras/") + flip.file);
    bytes.at(bytes.find(flip.after) + flip.distance) ^= 0x10;
    CHECK_FAILS(open_bytes(bytes), "is malformed");
  }
}

TEST_CASE("Threads take turns with HDF5") {
  SKIP_UNLESS(has_hdf5(), "there is no module for HDF5");
  const auto read = [] { return bytes_in(open("fixtures/keras/repacked.h5").tensor("packed")); };
  const std::string expected = read();
  std::atomic<int> wrong = 0;
  const auto read_often = [&] {
    for (int i = 0; i < 6; ++i) wrong += read() == expected ? 0 : 1;
  };
  std::thread other(read_often);
  read_often();
  other.join();
  CHECK(wrong == 0);
}

TEST_CASE("A fork waits for HDF5, so that the child can use it") {
  SKIP_UNLESS(has_hdf5(), "there is no module for HDF5");
  SKIP_UNLESS(::dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") == nullptr,
              "a child can find a sanitizer's own locks taken");
  struct SlowFile : Source {
    std::uint64_t size() const override { return bytes->size(); }
    void read(std::uint64_t offset, std::span<std::byte> out) const override {
      if (!is_being_read.exchange(true))
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
      bytes->read(offset, out);
    }
    SourcePtr bytes = memory_source(read_file("fixtures/keras/keras2-lambda.h5"));
    mutable std::atomic<bool> is_being_read = false;
  } file;
  std::thread reader([&] { keras_file_imports(file); });
  while (!file.is_being_read) std::this_thread::yield();
  const pid_t child = ::fork();
  if (child == 0) ::_exit(error_from([&] { keras_file_imports(file); }) == "no error" ? 0 : 1);
  reader.join();
  int status = -1;
  ::waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("What a Keras config would import or run is listed") {
  CHECK(imports_of(R"([{"module": "keras.layers", "class_name": "Dense"},
      {"module": null, "class_name": "Mine"},
      {"module": "builtins", "class_name": "function", "config": "mean_squared_error"},
      {"module": "keras.activations", "class_name": "function", "config": "relu"}])")
            .empty());
  CHECK(imports_of(R"({"a": [{"class_name": "__lambda__"}]})") == "keras.layers.Lambda");
  CHECK(imports_of(R"({"class_name": "Dense", "class_n\u0061me": "Lambda"})") ==
        "keras.layers.Lambda");
  CHECK(imports_of(R"({"module": "keras_evil", "class_name": "A"})") == "keras_evil.A");
  CHECK(imports_of(R"({"module": "os", "class_name": "function", "config": "system"})") ==
        "os.system");
  CHECK(imports_of(R"({"module": "builtins", "class_name": "eval"})") == "builtins.eval");
  CHECK(
      imports_of(R"({"module": "keras.utils", "class_name": "function", "config": "get_file"})") ==
      "keras.utils.get_file");
}

}  // namespace ckpt::test
