#include "base/message.h"

#include "distributed/mpi/packed_error.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

Message two_problems() {
  Message message = say("{} cannot hold:", Setting(Option::to, "npz"));
  message.add_item(
      say("{} values", 3,
          use({Option::tensors_only, Option::root, Option::exclude}, "to leave them out")));
  message.add_item(say("a tie", with({Option::force}, "keeps it"), advice("copy it")));
  return message;
}

}  // namespace

TEST_CASE("Each front end spells the options of a message in its own way") {
  CHECK(spell(two_problems().lines(), as_flag) ==
        "--to npz cannot hold:\n"
        "  - 3 values; use --tensors-only, --root or --exclude to leave them out\n"
        "  - a tie; --force keeps it, or copy it");
  CHECK_HAS(two_problems().text(), "SaveOptions::force keeps it");
}

TEST_CASE("A remedy that the caller has no option for is left out") {
  const Spelling only_root = [](const Setting& setting) {
    return std::string(setting.option == Option::root ? "root=" : "");
  };
  CHECK(spell(two_problems().lines(), only_root) ==
        "SaveOptions::format (npz) cannot hold:\n"
        "  - 3 values; use root= to leave them out\n"
        "  - a tie; copy it");
}

TEST_CASE("An error keeps its code and its remedies on the way to another rank") {
  const Error sent(ErrorKind::damaged, ErrorCode::unfinished, two_problems().lines(), "file", "w");
  const Error received = unpack<PackedError>(pack(PackedError::of(sent))).from_rank(2);
  CHECK(received.code() == ErrorCode::unfinished);
  REQUIRE(received.problems().size() == 3);
  CHECK(received.problems()[1].remedies.at(0).any_of.size() == 3);
  CHECK_HAS(received.message(as_flag), "a tie (on rank 2); --force keeps it");
}

TEST_CASE("The library's own errors give their cause as data") {
  const Scratch scratch;
  const Checkpoint checkpoint = checkpoint_of(R"({"w": "bfloat16:2", "epoch": 3})");
  save(checkpoint, scratch / "a.safetensors");
  const auto error_of = [](const std::function<void()>& work) {
    try {
      work();
    } catch (const Error& error) {
      return error;
    }
    return Error(ErrorKind::io, "no error");
  };
  CHECK_HAS(error_of([&] { save(checkpoint, scratch / "a.safetensors"); }).what(),
            "use SaveOptions::force");
  const Error refusal = error_of([&] { save(checkpoint, scratch / "a.npz"); });
  const Setting cast = refusal.problems().at(1).remedies.at(0).any_of.at(0);
  CHECK((cast.option == Option::cast_dtype && cast.value == "bfloat16=float32"));
  const std::string bytes = read_file(scratch / "a.safetensors");
  CHECK(error_of([&] { open_bytes(bytes.substr(0, bytes.size() - 1)); }).code() ==
        ErrorCode::truncated);
}

}  // namespace ckpt::test
