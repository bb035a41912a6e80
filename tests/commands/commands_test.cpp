#include "ckpt/commands.h"

#include <filesystem>

#include "ckpt/text.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

commands::SaveRequest two_tensors(const std::string& path) {
  return {.destination = path, .items = {{"w=ones:f32:4x2", "b=zeros:f32:2"}, {}}};
}

std::string listing_of(const std::string& path) {
  std::string text;
  for (const TensorInfo& tensor : commands::inspect({path}).summary.tensors)
    text += tensor.name + " " + tensor.dtype + " " + format_shape(tensor.shape.value()) + ";";
  return text;
}

template <class Request>
std::string error_of_setting(Option option, const std::string& value) {
  Request request;
  return error_from([&] { commands::set_option(request, {option, value}); });
}

}  // namespace

TEST_CASE("Options are set from the text of their flags, and the last cast wins") {
  const Scratch scratch;
  commands::save(two_tensors(scratch / "a.pt"));
  commands::ConvertRequest request{scratch / "a.pt", scratch / "b.safetensors"};
  commands::set_option(request, {Option::cast_dtype, "f32=f16"});
  commands::set_option(request, {Option::cast, "w=bf16"});
  commands::set_option(request, Option::verify);
  const commands::SaveReport report = commands::convert(request);
  CHECK(report.ok);
  CHECK(report.decisions.size() == 2);
  CHECK(listing_of(request.destination) == "w bfloat16 [4, 2];b float16 [2];");
}

TEST_CASE("A bad value, or an option of another command, is a usage error") {
  CHECK_HAS(error_of_setting<commands::ConvertRequest>(Option::max_shard_size, "5 parsecs"),
            "usage: --max-shard-size '5 parsecs' is not a size");
  CHECK_HAS(error_of_setting<commands::VerifyRequest>(Option::atol, "small"), "is not a number");
  CHECK_HAS(error_of_setting<commands::VerifyRequest>(Option::manifest, ""), "an empty value");
  CHECK_HAS(error_of_setting<commands::InspectRequest>(Option::force, ""), "no option 'force'");
}

TEST_CASE("A command cuts a checkpoint into the paths of ranks, and merges them") {
  const Scratch scratch;
  const commands::Reading two_ranks{.ranks = 2, .placement = {{{"w", 0}}, {}}};
  commands::SaveRequest cut = two_tensors(scratch / "{rank:02}.pt");
  cut.reading = two_ranks;
  CHECK(commands::save(cut).result.files.size() == 2);
  CHECK(listing_of(scratch / "01.pt") == "w float32 [2, 2];b float32 [2];");

  commands::save(two_tensors(scratch / "whole.pt"));
  CHECK(commands::verify({scratch / "whole.pt", cut.destination, two_ranks}).ok);
  CHECK_FAILS(commands::inspect({scratch / "whole.pt", two_ranks}), "needs {rank} in a path");
}

TEST_CASE("A warning reaches the callback even if the command then fails") {
  const Scratch scratch;
  commands::save(two_tensors(scratch / "a.pt"));
  commands::ConvertRequest request{scratch / "a.pt", scratch / "b.pt"};
  commands::set_option(request, {Option::exclude, "absent"});
  commands::set_option(request, Option::allow_unmatched);
  std::size_t warnings = 0;
  const commands::Context context{.on_warning = [&](const Warning&) { ++warnings; }};
  CHECK(commands::convert(request, context).warnings.size() == 1);
  CHECK_FAILS(commands::convert(request, context), "already exists");
  CHECK(warnings == 2);
}

TEST_CASE("A command says when it begins to write, and can be cancelled from then on") {
  const Scratch scratch;
  std::atomic<bool> cancelled = false;
  const commands::Context context{.runtime = {.cancelled = &cancelled},
                                  .on_cancellable = [&] { cancelled = true; }};
  CHECK_FAILS(commands::save(two_tensors(scratch / "a.pt"), context), "io: ");
  CHECK(std::filesystem::is_empty(scratch.path()));
}

TEST_CASE("The verify command reports damage as a finding, and keeps it if it then throws") {
  const Scratch scratch;
  commands::save(two_tensors(scratch / "a.safetensors"));
  const std::string bytes = read_file(scratch / "a.safetensors");
  write_file(scratch / "a.safetensors", bytes.substr(0, bytes.size() - 1));
  const commands::VerifyReport report = commands::verify({scratch / "a.safetensors"});
  CHECK(!report.ok);
  CHECK_HAS(kinds_in(report.result.findings), "damaged");

  commands::VerifyReport partial;
  CHECK_FAILS(commands::verify({scratch / "a.safetensors", scratch / "absent"}, {}, &partial),
              "io: ");
  CHECK(partial.error.has_value());
  CHECK(partial.result.findings.size() == 1);
}

TEST_CASE("The run commands list, find and prune what the save command committed") {
  const Scratch scratch;
  commands::RunRequest run{scratch / "run"};
  CHECK_FAILS(commands::run_list(run), "cannot open");
  commands::SaveRequest request = two_tensors("");
  request.run = run.folder;
  for (const char* id : {"1", "2"}) {
    request.commit.id = id;
    commands::save(request);
  }
  CHECK(commands::run_latest(run).checkpoint.value().id == "2");
  CHECK(!commands::run_final(run).ok);
  commands::set_option(run, {Option::keep_last, "1"});
  CHECK(commands::run_prune(run).removed.size() == 1);
  CHECK(commands::run_list(run).checkpoints.size() == 1);
}

}  // namespace ckpt::test
