#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <array>
#include <map>
#include <utility>

#include "ckpt/text.h"
#include "cli/argument_values.h"
#include "cli/arguments.h"
#include "cli/command_info.h"
#include "cli/help_text.h"
#include "cli/options.h"

namespace ckpt::app {
namespace {

// Newer versions of CLI11 reflow them, which ruins the examples.
template <class Formatter>
void keep_footers_as_written(Formatter& formatter) {
  if constexpr (requires { formatter.enable_footer_formatting(false); })
    formatter.enable_footer_formatting(false);
}

class Parser {
 public:
  Parser() : app_("Save, inspect, convert and verify model checkpoints.", "ckpt") {
    app_.get_formatter()->column_width(30);
    keep_footers_as_written(*app_.get_formatter());
    app_.footer(help::kMain);
    app_.require_subcommand(0, 1);
    add_general(app_);
    add_inspect();
    add_convert();
    add_save();
    add_verify();
    add_run();
    add_general(
        command("formats", "List the formats and their dtypes", help::kFormats, Command::formats));
  }

  Arguments parse(int argc, char** argv) && {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() != 0) fail_bad_line(error.what());
      app_.exit(error);
      return {};
    }
    if (arguments_.command == Command::none)
      fail_bad_line(app_.get_subcommands().empty()
                        ? "name a command: inspect, convert, save, verify, run or formats"
                        : "name one of list, latest, final and prune");
    if (arguments_.command == Command::save) settle_destination();
    collect_casts(*app_.get_subcommands().front());
    return std::move(arguments_);
  }

  const CLI::App& app() const { return app_; }

 private:
  [[noreturn]] void fail_bad_line(const std::string& problem) const {
    const auto chosen = app_.get_subcommands();
    fail_usage(fmt::format("{}; see 'ckpt {}--help'", printable(problem),
                           chosen.empty() ? "" : chosen.front()->get_name() + " "));
  }

  // In a run, the folder and the id say where, so every positional is an item.
  void settle_destination() {
    const RunArguments& run = arguments_.run;
    if (run.folder.empty()) {
      if (arguments_.output.empty()) fail_bad_line("DST is required");
      return;
    }
    if (run.commit.id.empty() && !run.final_snapshot) fail_bad_line("--run needs --id or --final");
    std::vector<std::string>& items = arguments_.items.items;
    if (!arguments_.output.empty())
      items.insert(items.begin(), std::exchange(arguments_.output, {}));
  }

  CLI::App& command(const char* name, const char* description, const char* footer, Command which,
                    CLI::App* parent = nullptr) {
    return *(parent != nullptr ? parent : &app_)
                ->add_subcommand(name, description)
                ->footer(footer)
                ->callback([this, which] { arguments_.command = which; });
  }

  void add_general(CLI::App& command) {
    Options options(command, "Options");
    command.set_version_flag("--version", "ckpt " + std::string(version()), "Print the version");
    command.add_flag_callback(
        "--json", [this] { arguments_.json = true; }, "Print one JSON object");
    command.add_flag_callback(
        "-q,--quiet", [this] { arguments_.quiet = true; },
        "No notes, progress or word of success; warnings stay");
    options.value("--threads", "N", "Worker threads (default: suits the machine)",
                  [this](const std::string& text) {
                    const std::uint64_t count = parse_count("--threads", text);
                    if (count == 0) fail_usage("--threads must be at least 1");
                    arguments_.threads =
                        static_cast<unsigned>(std::min<std::uint64_t>(count, 1024));
                  });
  }

  void add_reading(CLI::App& command) {
    Options options(command, "Reading");
    OpenOptions& open = arguments_.open;
    options.text("--from", "FORMAT", open.format, "The input's format (default: by content)");
    options.text("--spec", "FILE", open.spec,
                 "Dtypes and shapes of OneFlow variables without meta");
    options.flag("--allow-unfinished", open.allow_unfinished,
                 "Accept a folder without snapshot_done");
    options.text("--program", "FILE", open.program,
                 "The model.mlir, .pdmodel or .json that goes with the tensors");
    options.choice<PaddleNames>(
        "--paddle-names", "structured|internal", "Use fc.weight or linear_0.w_0",
        {{"structured", PaddleNames::structured}, {"internal", PaddleNames::internal}},
        [&open](PaddleNames names) { open.paddle_names = names; });
  }

  void add_transforms(CLI::App& command) {
    Options options(command, "Selecting and transforming, in this order");
    Transforms& to = arguments_.transforms;
    options.text("--root", "NAME", to.root, "Take that subtree");
    options.flag("--state-dict", to.state_dict, "Replace a pickled module by its state dict");
    options.list("--include", "GLOB", to.include, "Keep only these names");
    options.list("--exclude", "GLOB", to.exclude, "Leave these names out");
    options.flag("--tensors-only", to.tensors_only, "Flatten, and drop all but the tensors");
    options.repeated("--view-dtype", "FROM=TO", "Keep the bits, and change the dtype's name",
                     [&to](const std::string& text) {
                       const auto [stored, meant] = parse_assignment("--view-dtype", text);
                       to.view_dtypes.push_back({parse_dtype(stored), parse_dtype(meant)});
                     });
    options.list("--strip-prefix", "P", to.strip_prefix,
                 "Remove P from the names that start with it");
    options.text("--add-prefix", "P", to.add_prefix, "Put P before every name");
    options.list("--rename", "REGEX=NEW", to.rename, "Replace every match; \\1 is the first group");
    options.choice<Preset>("--preset", "torch-to-paddle|paddle-to-torch|none",
                           "Port layers' names, shapes and Linear weights",
                           {{"torch-to-paddle", Preset::torch_to_paddle},
                            {"paddle-to-torch", Preset::paddle_to_torch},
                            {"none", Preset::none}},
                           [&to](Preset preset) { to.preset = preset; });
    options.list("--transpose", "GLOB", to.transpose, "Transpose these 2-D tensors");
    options.list("--no-transpose", "GLOB", to.no_transpose, "Never transpose these");
    options.list("--cast", "[GLOB=]DTYPE", casts_["--cast"], "Cast; to a float type, only floats");
    options.list("--cast-dtype", "FROM=TO", casts_["--cast-dtype"],
                 "Cast the tensors of one dtype");
    options.text("--like", "REFERENCE", arguments_.like,
                 "Require its names, shapes and dtypes; take its order");
    options.flag("--allow-overflow", to.allow_overflow, "Let a cast overflow");
    options.flag("--allow-unmatched", to.allow_unmatched,
                 "Only warn of a pattern that matches nothing");
  }

  // The last match wins across both flags, so their order among each other matters.
  void collect_casts(const CLI::App& command) {
    std::map<std::string, std::size_t> taken;
    for (const CLI::Option* option : command.parse_order()) {
      const std::string flag = option->get_name();
      if (!casts_.contains(flag)) continue;
      const std::string& text = casts_[flag].at(taken[flag]++);
      arguments_.transforms.casts.push_back(flag == "--cast" ? parse_cast(text)
                                                             : parse_cast_dtype(text));
    }
  }

  static void add_tied(Options& options, const char* help, const std::function<void(Tied)>& take) {
    options.choice<Tied>("--tied", "copy|once", help, {{"copy", Tied::copy}, {"once", Tied::once}},
                         take);
  }

  void add_writing(CLI::App& command) {
    Options options(command, "Writing");
    SaveOptions& save = arguments_.save;
    options.text("--to", "FORMAT", save.format, "The output's format (default: by its name)");
    options.value(
        "--protocol", "2|3|4", "The pickle protocol (default 4)", [&save](const std::string& text) {
          save.protocol =
              static_cast<int>(std::min<std::uint64_t>(parse_count("--protocol", text), 99));
        });
    options.flag("-f,--force", save.force, "Replace an existing checkpoint");
    options.flag("--verify", save.verify, "Read the output back before it takes its name");
    options.flag("--dry-run", save.dry_run, "Print the plan and write nothing");
    command
        .add_flag_callback(
            "--no-sync", [&save] { save.sync = false; }, "Stay atomic, but do not flush to disk")
        ->group("Writing");
    options.text("--write-manifest", "FILE", save.manifest, "Record each tensor's digest");
    options.value("--max-shard-size", "SIZE", "Write a folder of shards, such as 5GB each",
                  [&save](const std::string& text) {
                    save.max_shard_size = parse_size("--max-shard-size", text);
                  });
    add_tied(options, "Where ties cannot be kept: every name, or the first",
             [&save](Tied tied) { save.tied = tied; });
    options.repeated("--metadata", "KEY=VALUE", "For safetensors",
                     [&save](const std::string& text) {
                       auto [key, value] = parse_assignment("--metadata", text);
                       save.metadata[key] = std::move(value);
                     });
    options.list("--optimizer", "GLOB", save.optimizer,
                 "For paddle-static: what goes into the .pdopt");
  }

  void add_ranks(CLI::App& command) {
    Options options(command, "Ranks ({rank} in a path stands for a rank's number)");
    RankArguments& to = arguments_.ranks;
    options.value("--ranks", "N", "Merge, or cut into, the paths of N ranks",
                  [&to](const std::string& text) {
                    constexpr std::uint64_t kMostRanks = 1'000'000;
                    const std::uint64_t count = parse_count("--ranks", text);
                    if (count == 0 || count > kMostRanks)
                      fail_usage("--ranks must be from 1 to a million");
                    to.count = static_cast<unsigned>(count);
                  });
    options.repeated(
        "--split", "GLOB=AXIS", "These tensors are cut along that axis",
        [&to](const std::string& text) { to.placement.split.push_back(parse_split(text)); });
    options.list("--partial", "GLOB", to.placement.partial, "The parts of these tensors add up");
    if (command.get_name() == "inspect") return;
    options.flag("--mpi", to.mpi, "Work with the other ranks that mpirun started");
    if (command.get_name() == "verify") return;
    options.value("--global-dst-rank", "R", "Only that rank writes",
                  [this](const std::string& text) {
                    arguments_.save.global_dst_rank = parse_signed("--global-dst-rank", text);
                  });
  }

  void add_shared(CLI::App& command) {
    add_reading(command);
    add_transforms(command);
    add_ranks(command);
  }

  static CLI::Option* path(CLI::App& command, const char* name, std::string& target,
                           const char* help) {
    return command.add_option(name, target, help)->type_name("");
  }

  void add_inspect() {
    CLI::App& inspect = command("inspect", "List names, dtypes, shapes and sizes", help::kInspect,
                                Command::inspect);
    path(inspect, "PATH", arguments_.input, "A file, folder or prefix; - is standard input")
        ->required();
    add_general(inspect);
    Options options(inspect, "Showing");
    InspectArguments& to = arguments_.inspect;
    CLI::Option* tree = options.flag("--tree", to.tree, "Group by module, with sums");
    options
        .value("--depth", "N", "Levels of the tree",
               [&to](const std::string& text) {
                 to.depth = static_cast<unsigned>(
                     std::min<std::uint64_t>(parse_count("--depth", text), 100000));
               })
        ->needs(tree);
    CLI::Option* stats =
        options.flag("--stats", to.stats, "Read the data: range, mean, NaNs, histogram");
    options.text("--show", "NAME", to.show, "Print one tensor or value")
        ->excludes(tree)
        ->excludes(stats);
    options.flag("--all", to.all, "Do not fold repeated blocks");
    add_shared(inspect);
  }

  void add_convert() {
    CLI::App& convert = command("convert", "Write a checkpoint in another format", help::kConvert,
                                Command::convert);
    path(convert, "SRC", arguments_.input, "A file, folder or prefix; - is standard input")
        ->required();
    path(convert, "DST", arguments_.output, "A file, a folder (ending in /) or -")->required();
    add_general(convert);
    add_writing(convert);
    add_shared(convert);
  }

  std::array<CLI::Option*, 2> add_retention(Options& options) {
    Retention& keep = arguments_.run.commit.keep;
    return {options.value(
                "--keep-last", "N", "Prune all but the newest N",
                [&keep](const std::string& text) { keep.last = parse_count("--keep-last", text); }),
            options.repeated(
                "--keep-best", "N:METRIC:min|max", "Keep the best N too",
                [&keep](const std::string& text) { keep.best.push_back(parse_keep_best(text)); })};
  }

  void add_run() {
    CLI::App* run = app_.add_subcommand("run", "List, resume and prune a folder of checkpoints")
                        ->footer(help::kRun);
    add_general(*run);
    RunArguments& to = arguments_.run;
    const auto add = [&](const char* name, const char* description, Command which) {
      CLI::App& action = command(name, description, help::kRun, which, run);
      path(action, "DIR", to.folder, "The run folder")->required();
      add_general(action);
      return Options(action, "Options");
    };
    add("list", "List the checkpoints, oldest commit first", Command::run_list);
    add("latest", "Print the path of the newest whole checkpoint", Command::run_latest)
        .flag("--verify", to.verify, "Check every byte against its manifest");
    add("final", "Print the path of the final snapshot", Command::run_final);
    Options prune =
        add("prune", "Remove old checkpoints, by default by the last rule", Command::run_prune);
    add_retention(prune);
    prune.flag("--dry-run", to.dry_run, "Only say what would go");
  }

  void add_save() {
    CLI::App& save = command("save", "Build a checkpoint from parts", help::kSave, Command::save);
    path(save, "DST", arguments_.output,
         "A file, a folder (ending in /) or -; left out with --run");
    Items& items = arguments_.items;
    save.add_option("ITEM", items.items, "A part, in one of the forms below")->type_name("");
    add_general(save);
    Options options(save, "Parts");
    options.list("--set", "NAME=JSON", arguments_.assignments,
                 "Set a plain value; @FILE reads the JSON from a file");
    options.list("--items", "FILE", items.files, "More items, as JSON");
    options.value("--seed", "N", "For random: items (default 0)",
                  [&items](const std::string& text) { items.seed = parse_count("--seed", text); });
    Options in_run(save, "Saving into a run folder");
    RunArguments& run = arguments_.run;
    CLI::Option* folder =
        in_run.text("--run", "DIR", run.folder, "Write DIR/checkpoint-ID, and print its path");
    CLI::Option* id = in_run.text("--id", "ID", run.commit.id, "Such as the step")->needs(folder);
    in_run.flag("--final", run.final_snapshot, "Write the final snapshot instead")
        ->needs(folder)
        ->excludes(id);
    in_run
        .repeated("--metric", "NAME=X", "Record a figure, such as loss=0.31",
                  [&run](const std::string& text) {
                    const auto [name, figure] = parse_metric(text);
                    run.commit.metrics[name] = figure;
                  })
        ->needs(folder);
    for (CLI::Option* rule : add_retention(in_run)) rule->needs(folder);
    add_writing(save);
    add_shared(save);
  }

  void add_verify() {
    CLI::App& verify =
        command("verify", "Check one checkpoint, or compare two", help::kVerify, Command::verify);
    VerifyArguments& to = arguments_.verify;
    path(verify, "EXPECTED", arguments_.input, "The checkpoint to check, or to compare with")
        ->required();
    CLI::Option* actual = verify
                              .add_option_function<std::string>(
                                  "ACTUAL", [&to](const std::string& given) { to.actual = given; },
                                  "The checkpoint that should equal it")
                              ->type_name("");
    add_general(verify);
    Options comparing(verify, "Comparing two");
    const auto add_tolerance = [&](const char* name, const char* help, double Tolerance::*bound) {
      verify
          .add_option_function<double>(
              name,
              [&to, bound](double given) {
                to.options.tolerance.emplace(to.options.tolerance.value_or(Tolerance{})).*bound =
                    given;
              },
              help)
          ->type_name("X")
          ->group("Comparing two")
          ->needs(actual);
    };
    add_tolerance("--atol", "Absolute tolerance for floating values", &Tolerance::absolute);
    add_tolerance("--rtol", "Tolerance relative to the expected value", &Tolerance::relative);
    comparing.text("--actual-from", "FORMAT", to.actual_format, "The format of ACTUAL")
        ->needs(actual);
    comparing.flag("--both", to.both, "Apply the transforms to ACTUAL too")->needs(actual);
    add_tied(comparing, "once: expect only the first name of tied tensors",
             [this](Tied tied) { arguments_.transforms.drop_tied = tied == Tied::once; });

    Options checks(verify, "Checking");
    checks.flag("--finite", to.options.finite, "No NaN or infinity");
    checks.list("--nonzero", "GLOB", to.options.nonzero, "These tensors are not all zeros");
    checks.text("--manifest", "FILE", to.options.manifest, "Check the digests recorded there");
    checks.text("--write-manifest", "FILE", to.options.write_manifest,
                "Record each tensor's digest");
    const auto trip = [&to]() -> RoundTripOptions& {
      return to.round_trip ? *to.round_trip : to.round_trip.emplace();
    };
    CLI::Option* round_trip = checks
                                  .repeated("--roundtrip", "FORMAT,...|all",
                                            "Write in each format, read back and compare",
                                            [trip](const std::string& name) {
                                              if (name != "all") trip().formats.push_back(name);
                                              trip();
                                            })
                                  ->delimiter(',')
                                  ->excludes(actual);
    checks
        .value("--work-dir", "DIR", "Where round trips are written",
               [trip](const std::string& folder) { trip().work_dir = folder; })
        ->needs(round_trip);
    checks
        .value("--device", "cuda:N", "Make the round trips from that device",
               [trip](const std::string& name) { trip().device = name; })
        ->needs(round_trip);
    checks.text("--junit", "FILE", to.junit, "Write a JUnit XML report");
    add_shared(verify);
  }

  CLI::App app_;
  Arguments arguments_;
  std::map<std::string, std::vector<std::string>> casts_;
};

void describe(const CLI::App& command, const std::string& name, std::vector<CommandInfo>& all) {
  CommandInfo info{name, command.get_description(), command.get_footer(), {}, {}};
  for (const CLI::Option* option : command.get_options()) {
    OptionInfo& own = info.options.emplace_back();
    for (const std::string& flag : option->get_snames()) own.flags.push_back("-" + flag);
    for (const std::string& flag : option->get_lnames()) own.flags.push_back("--" + flag);
    if (option->get_items_expected_max() > 0)
      own.value = own.flags.empty() ? option->get_name() : option->get_type_name();
    own.help = option->get_description();
    own.group = option->get_group();
    own.required = option->get_required();
    own.repeats = option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll ||
                  option->get_items_expected_max() > 1;
  }
  const auto children = command.get_subcommands([](const CLI::App*) { return true; });
  for (const CLI::App* child : children) info.subcommands.push_back(child->get_name());
  all.push_back(std::move(info));
  for (const CLI::App* child : children) describe(*child, name + " " + child->get_name(), all);
}

}  // namespace

std::vector<CommandInfo> describe_commands() {
  std::vector<CommandInfo> all;
  describe(Parser().app(), "ckpt", all);
  return all;
}

Arguments parse_command_line(int argc, char** argv) {
  Arguments arguments = Parser().parse(argc, argv);
  arguments.save.program = arguments.open.program;
  arguments.save.paddle_names = arguments.open.paddle_names;
  arguments.verify.options.allow_unmatched = arguments.transforms.allow_unmatched;
  arguments.ranks.placement.allow_unmatched = arguments.transforms.allow_unmatched;
  return arguments;
}

}  // namespace ckpt::app
