#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "ckpt/verify.h"
#include "model/contents.h"
#include "sources/basic.h"
#include "support/catch.h"
#include "support/memory_store.h"

namespace ckpt::test {

enum class Store { local, memory, s3 };

/// $CKPT_TEST_S3: an `s3://` folder that tests may fill, as tests/remote provides. Else empty.
std::string s3_test_folder();

/// A folder that goes at the end of the test, or on S3 with its bucket.
class Scratch {
 public:
  explicit Scratch(Store store = Store::local);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  Store store_;
  std::string path_;
  std::optional<MemoryStore> memory_;
};

void write_file(const std::string& path, std::string_view bytes);
std::string read_file(const std::string& path);

std::string bytes_in(const Tensor& tensor);

template <class T>
Tensor tensor_of(DType dtype, Shape shape, const std::vector<T>& values) {
  std::string bytes;
  for (const T value : values) append_number(bytes, value);
  return make_tensor(dtype, std::move(shape), memory_source(std::move(bytes)));
}

inline Tensor floats(Shape shape, const std::vector<float>& values) {
  return tensor_of(DType::float32, std::move(shape), values);
}

template <class T>
std::vector<T> values_in(const Tensor& tensor) {
  const std::string bytes = bytes_in(tensor);
  std::vector<T> values;
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(T))
    values.push_back(load<T>(&bytes[at]));
  return values;
}

/// From JSON in which a string such as "float32:2x3" is a random tensor.
Checkpoint checkpoint_of(std::string_view json);
/// From the bytes of a file.
Checkpoint open_bytes(std::string_view bytes, std::string_view name = "file");

/// The names of all leaves, joined by spaces.
std::string names_in(const Checkpoint& checkpoint);
std::string json_of(const Checkpoint& checkpoint);

/// A spelling like the command line's.
std::string as_flag(const Setting& setting);

/// "KIND: MESSAGE" of what `work` throws, or "no error".
std::string error_from(const std::function<void()>& work);
/// "KIND NAME" for each, joined by commas.
std::string kinds_in(const std::vector<Finding>& findings);
/// Those of `verify(expected, actual)`.
std::string differences(const Checkpoint& expected, const Checkpoint& actual);

SaveOptions to_format(std::string_view format);

/// So that a failed check shows the whole text.
std::string unless_it_has(const std::string& text, std::string_view part);

}  // namespace ckpt::test

#define CHECK_HAS(text, part) CHECK(::ckpt::test::unless_it_has(text, part) == "it has it")

#define CHECK_FAILS(expression, part) CHECK_HAS(::ckpt::test::error_from([&] { expression; }), part)
